"""The one hash behind file names, fingerprints and seeds. Stored studies depend on its values."""

import hashlib


def sha256(data: str | bytes) -> str:
    return hashlib.sha256(data.encode(errors="surrogatepass") if isinstance(data, str) else data).hexdigest()
