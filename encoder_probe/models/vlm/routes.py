"""Connects to a server, directly or through the proxy that the environment names."""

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
    """Find the proxy for this URL. There is none if no_proxy lists it, or for this machine, which no proxy reaches."""
    parts = urlsplit(url)
    if _is_this_machine(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def proxy_name(proxy: str) -> str:
    """Write the proxy's address without its user and password."""
    scheme, _, rest = proxy.partition("://")
    host = rest.rpartition("@")[2]
    return f"{scheme}://{host}"


def _certificates_setting() -> str:
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        if name in os.environ:
            return f"${name}={os.environ[name]}"
    return ""


def transport(url: str, proxy: str | None, limits: httpx2.Limits) -> httpx2.AsyncHTTPTransport:
    try:
        # Only HTTPS needs the certificates that the environment names.
        return httpx2.AsyncHTTPTransport(proxy=proxy, limits=limits, trust_env=url.startswith("https:"))
    except (ImportError, ValueError, httpx2.InvalidURL) as error:
        why = "it needs the package socksio" if isinstance(error, ImportError) else "it is no proxy's address"
        raise StopSweep(f"The proxy {proxy_name(proxy or '')} cannot be used: {why}. See no_proxy.") from None
    except OSError as error:
        raise StopSweep(f"The certificates in {_certificates_setting()} cannot be read ({describe(error)}).") from None
