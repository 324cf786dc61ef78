"""The way to a server: direct, or through the proxy that the environment names."""

import ipaddress
import os
import urllib.request
from urllib.parse import urlsplit

import httpx2

from encoder_probe.errors import StopSweep, describe


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def proxy_for(url: str) -> str | None:
    """Give None for a server on this machine, which a proxy cannot reach, and for one that no_proxy lists."""
    parts = urlsplit(url)
    if _is_this_machine(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def proxy_name(proxy: str) -> str:
    """Leave out the user and the password."""
    return f"{proxy.partition('://')[0]}://{proxy.partition('://')[2].rpartition('@')[2]}"


def transport(url: str, proxy: str | None, limits: httpx2.Limits) -> httpx2.AsyncHTTPTransport:
    try:
        # Only HTTPS needs the certificates that the environment names.
        return httpx2.AsyncHTTPTransport(proxy=proxy, limits=limits, trust_env=url.startswith("https:"))
    except (ImportError, ValueError, httpx2.InvalidURL) as error:
        why = "it needs the package socksio" if isinstance(error, ImportError) else "it is no proxy's address"
        raise StopSweep(f"The proxy {proxy_name(proxy or '')} cannot be used: {why}. See no_proxy.") from None
    except OSError as error:
        named = next(
            (f"${name}={os.environ[name]}" for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ), ""
        )
        raise StopSweep(f"The certificates in {named} cannot be read ({describe(error)}).") from None
