"""Confines a process as systemd would for a unit: its user, capabilities, limits and seccomp filters.

The unit's read-only and private mounts are not applied. An unprivileged user can write to little else anyway.
"""

import ctypes
import errno
import functools
import mmap
import os
import resource
import socket
import subprocess
from pathlib import Path

NOBODY = 65534
CAPABILITIES = {"CAP_NET_BIND_SERVICE": 10}
PR_SET_KEEPCAPS, PR_CAPBSET_DROP, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 8, 24, 47, 2
CAPABILITY_VERSION_3 = 0x20080522

# From seccomp.h.
KILL_PROCESS, ERRNO, ALLOW = 0x80000000, 0x50000, 0x7FFF0000
EQUAL, MASKED_EQUAL = 4, 7

libc = ctypes.CDLL(None, use_errno=True)
libseccomp = ctypes.CDLL("libseccomp.so.2")
libseccomp.seccomp_init.restype = ctypes.c_void_p


class Condition(ctypes.Structure):
    """libseccomp's test of one argument of a system call."""

    _fields_ = (("index", ctypes.c_uint), ("test", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


Rule = tuple[int, str, list[Condition]]


class Unit:
    """The settings in the text of a unit file."""

    def __init__(self, text: str) -> None:
        self.settings = [line.split("=", 1) for line in text.splitlines() if "=" in line and not line.startswith("#")]

    def values(self, key: str) -> list[str]:
        return [value for name, value in self.settings if name == key]

    def words(self, key: str) -> list[str]:
        return " ".join(self.values(key)).split()

    def is_on(self, key: str) -> bool:
        return self.values(key) == ["yes"]

    def allowed_calls(self) -> set[str]:
        """Each line adds its calls, or with `~` takes them away."""
        allowed = expand("@default")
        for line in self.values("SystemCallFilter"):
            named = {call for name in line.removeprefix("~").split() for call in expand(name)}
            allowed = allowed - named if line.startswith("~") else allowed | named
        return allowed


@functools.cache
def expand(name: str) -> set[str]:
    """A system call, or those of a group such as `@aio`, as this machine's systemd defines it."""
    if not name.startswith("@"):
        return {name}
    lines = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True).splitlines()[1:]
    return {call for line in map(str.strip, lines) if line and not line.startswith("#") for call in expand(line)}


class Sandbox:
    """Call it between fork and exec.

    A call that the unit's list leaves out kills the process, in place of failing with `SystemCallErrorNumber`. A program
    that finishes its work has therefore not been refused anything, and has not fallen back to a slower way.
    """

    def __init__(self, unit: Unit) -> None:
        self.unit, self.allowed_calls = unit, unit.allowed_calls()

    def __call__(self) -> None:
        self.set_limits()
        self.become_nobody()
        load_filter(ALLOW, self.restrictions())
        load_filter(KILL_PROCESS, [(ALLOW, call, []) for call in self.allowed_calls])

    def set_limits(self) -> None:
        os.umask(int(self.unit.words("UMask")[0], 8))
        for key, kind in ("LimitNOFILE", resource.RLIMIT_NOFILE), ("LimitMEMLOCK", resource.RLIMIT_MEMLOCK):
            [text] = self.unit.words(key)
            limit = int(text.removesuffix("M")) << (20 if text.endswith("M") else 0)
            # In a container, not even root may raise a hard limit.
            limit = min(limit, resource.getrlimit(kind)[1] % 2**64)
            resource.setrlimit(kind, (limit, limit))

    def become_nobody(self) -> None:
        bounding, ambient = (
            [CAPABILITIES[name] for name in self.unit.words(key)]
            for key in ("CapabilityBoundingSet", "AmbientCapabilities")
        )
        for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
            if capability not in bounding:
                prctl(PR_CAPBSET_DROP, capability)
        prctl(PR_SET_KEEPCAPS, 1)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        mask = sum(1 << capability for capability in ambient)
        header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)(mask, mask, mask)
        assert libc.capset(header, sets) == 0
        for capability in ambient:
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability)

    def restrictions(self) -> list[Rule]:
        """What the settings other than `SystemCallFilter` refuse, with the errors that systemd gives."""
        families = [getattr(socket, name) for name in self.unit.words("RestrictAddressFamilies")]
        rules: list[Rule] = [
            (ERRNO | errno.EAFNOSUPPORT, "socket", [Condition(0, EQUAL, family)])
            for family in range(64)
            if families and family not in families
        ]
        if self.unit.is_on("MemoryDenyWriteExecute"):
            both = mmap.PROT_WRITE | mmap.PROT_EXEC
            for call, bits in ("mmap", both), ("mprotect", mmap.PROT_EXEC), ("pkey_mprotect", mmap.PROT_EXEC):
                rules.append((ERRNO | errno.EPERM, call, [Condition(2, MASKED_EQUAL, bits, bits)]))
        # A filter cannot see the flags of these two, so systemd refuses them altogether.
        for key, call in ("RestrictNamespaces", "clone3"), ("RestrictSUIDSGID", "openat2"):
            if self.unit.is_on(key):
                rules.append((ERRNO | errno.ENOSYS, call, []))
        return rules


def prctl(option: int, first: int, second: int = 0) -> None:
    if libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), f"prctl {option}")


def load_filter(default_action: int, rules: list[Rule]) -> None:
    """Also sets `no_new_privs`, and refuses the calls of other architectures."""
    context = ctypes.c_void_p(libseccomp.seccomp_init(ctypes.c_uint32(default_action)))
    for action, call, conditions in rules:
        # systemd's groups also name calls that this architecture lacks.
        if (number := libseccomp.seccomp_syscall_resolve_name(call.encode())) >= 0:
            array = (Condition * len(conditions))(*conditions)
            assert libseccomp.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(array), array) == 0
    assert libseccomp.seccomp_load(context) == 0
