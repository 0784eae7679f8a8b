"""What Redis's and Kafka's connections share about TLS."""

import ssl

_CUT_OFF = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


def is_tls_refusal(error: object) -> bool:
    """A failure of certificates or protocol. Unlike a cut connection, it will not pass."""
    return isinstance(error, ssl.SSLError) and not isinstance(error, _CUT_OFF)
