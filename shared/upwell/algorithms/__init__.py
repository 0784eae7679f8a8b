"""Every way to score items, by family. `base` says what one is, and `registry` names them."""
