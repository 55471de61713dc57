"""Takes out of a text what would identify a site."""

import ipaddress
import re
from pathlib import PurePosixPath

IPV4 = re.compile(r"(?<![\d.])\d{1,3}(\.\d{1,3}){3}(?!\.?\d)")
WITH_COLONS = re.compile(r"(?<![0-9a-z])[0-9a-f]*(:[0-9a-f]*){2,}", re.IGNORECASE)
# MAC addresses and GUIDs, also in the names that udev makes of them.
HARDWARE = re.compile(
    r"\b[0-9a-f]{2}(:[0-9a-f]{2}){5,}\b|\b[0-9a-f]{4}(:[0-9a-f]{4}){3,}\b"
    r"|(?<=[a-z]x)[0-9a-f]{12,}\b|\b0x[0-9a-f]{16}\b",
    re.IGNORECASE,
)
LID = re.compile(r"\b([ds]?lid\W{1,3})(0x[0-9a-f]+|\d+)", re.IGNORECASE)
PATH = re.compile(r"(?<![\w.)])/(?!(dev|etc|proc|sys|usr)/)[\w.+@-]+(/[\w.+@-]+)+")


def is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


def without_ipv6(match: "re.Match[str]") -> str:
    """A port's number or a sentence's colon may follow the address."""
    text = match.group()
    return "ADDRESS" if is_ipv6(text) or is_ipv6(text.rpartition(":")[0]) else text


class Disguise:
    """Calls the hosts host1, host2 and so on, and their other names HOST."""

    def __init__(self, hosts: list[str], other_names: list[str]) -> None:
        self.aliases = {name.lower(): f"host{n}" for n, name in enumerate(hosts, 1)}
        for name in hosts + other_names:
            name = name.lower()
            if IPV4.fullmatch(name) or is_ipv6(name):
                continue
            short, _, domain = name.partition(".")
            self.aliases.setdefault(short, self.aliases.get(name, "HOST"))
            if "." in domain:
                self.aliases.setdefault(domain, "DOMAIN")
        names = "|".join(map(re.escape, sorted(self.aliases, key=len, reverse=True)))
        self.pattern = re.compile(rf"(?<![a-z0-9])({names})(?![a-z0-9])(\.[a-z][\w-]*)*", re.I)

    def name(self, text: str) -> str:
        """For a name or a version. Some firmware versions look like IPv4 addresses."""
        text = HARDWARE.sub("ADDRESS", text)
        return self.pattern.sub(lambda match: self.aliases[match.group(1).lower()], text)

    def text(self, text: str) -> str:
        text = PATH.sub(lambda match: ".../" + PurePosixPath(match.group()).name, text)
        text = WITH_COLONS.sub(without_ipv6, IPV4.sub("ADDRESS", text))
        return self.name(LID.sub(r"\1N", text))
