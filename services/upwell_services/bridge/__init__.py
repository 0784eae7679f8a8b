"""The bridge: a Faust app that maps apps' own topics onto Upwell's bus."""
