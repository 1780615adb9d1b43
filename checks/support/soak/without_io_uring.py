"""without_io_uring.py COMMAND...: runs a command as a container would, with `io_uring_setup` failing with EPERM."""

import ctypes
import errno
import os
import struct
import sys

IO_URING_SETUP = 425
SET_NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER_MODE = 38, 22, 2
LOAD_CALL_NUMBER, SKIP_UNLESS_EQUAL, ANSWER = 0x20, 0x15, 0x06
WITH_ERRNO, ALLOW = 0x0005_0000, 0x7FFF_0000
STEPS = [
    (LOAD_CALL_NUMBER, 0, 0, 0),
    (SKIP_UNLESS_EQUAL, 0, 1, IO_URING_SETUP),
    (ANSWER, 0, 0, WITH_ERRNO | errno.EPERM),
    (ANSWER, 0, 0, ALLOW),
]

code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
program = struct.pack("HP", len(STEPS), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
if prctl(SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0) or prctl(SET_SECCOMP, FILTER_MODE, program, 0, 0):
    sys.exit("cannot install the seccomp filter")
os.execvp(sys.argv[1], sys.argv[1:])
