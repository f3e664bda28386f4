"""Have the system keep this process, for good, to Python's libraries and one scratch folder.

On Linux, Landlock decides which files it can open, and seccomp which system calls it can make. Each refuses
all that is not listed, to root as well.
"""

import ctypes
import errno
import json
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np

from marking.borrowing import FOLDERS

# What compiled modules link to.
SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/System/Library")
# None reaches a socket or another process, or changes a file in a way that Landlock does not see.
SYSTEM_CALLS = """
    read readv pread64 write writev pwrite64 lseek ftruncate fsync close dup dup2 dup3 pipe pipe2
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    brk mmap mremap munmap mprotect futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall setitimer
    clock_gettime clock_getres gettimeofday time times getrusage nanosleep clock_nanosleep
    poll ppoll select pselect6 getpid gettid getuid geteuid getgid getegid getrandom uname sysinfo
"""
CLONE_THREAD = 0x10000
MACOS_PROFILE = """
    (version 1) (deny default) (deny process-info*)
    (allow process-info* signal (target self))
    (allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os"))
    (allow file-read-metadata)
    (allow file-read* file-map-executable {readable})
    (allow file-read* file-write-data file-write-create file-write-unlink {writable})
"""


def libraries() -> list[Path]:
    """All that an answer may read. Of a clone, that is the two packages, even if it is on `sys.path`."""
    installed = [folder for folder in sys.path if any(Path(folder).glob("*.dist-info"))]
    python = [sysconfig.get_path("stdlib"), os.path.join(sys.base_exec_prefix, sys.platlibdir)]
    paths = [*SYSTEM_LIBRARIES, *python, *installed, *np.__path__, *FOLDERS.values()]
    return sorted({Path(path).resolve() for path in paths if os.path.exists(path)})


def confine(scratch: Path, forbidden: Path) -> None:
    """Raise an error unless it worked. The proof is that `forbidden`, a file, can no longer be read."""
    if sys.platform == "linux":
        files, calls = _allowed_files(scratch), _allowed_system_calls()
        files.apply()
        calls.load()
    elif sys.platform == "darwin":
        _enter_macos_sandbox(scratch)
    else:
        raise OSError("that needs Linux or macOS")
    try:
        forbidden.read_bytes()
    except PermissionError:
        return
    raise OSError(f"{forbidden} could still be read")


def _allowed_files(scratch: Path) -> Any:
    from landlock import FSAccess, Ruleset

    rules = Ruleset()
    for path in libraries():
        rules.allow(path, rules=FSAccess.READ_FILE | (FSAccess.READ_DIR if path.is_dir() else 0))
    rules.allow(os.devnull, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
    rules.allow(scratch)
    return rules


def _allowed_system_calls() -> Any:
    import fcntl
    import termios

    from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, Arg, SyscallFilter

    calls = SyscallFilter(ERRNO(errno.EPERM))
    for name in SYSTEM_CALLS.split():
        calls.add_rule(ALLOW, name)
    # Before Linux 6.2, Landlock lets a file be emptied as it is opened for reading.
    for name, flags in ("open", 1), ("openat", 2):
        for mask, wanted in (os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR):
            calls.add_rule(ALLOW, name, Arg(flags, MASKED_EQ, mask, wanted))
    for command in fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC:
        calls.add_rule(ALLOW, "fcntl", Arg(1, EQ, command))
    for command in termios.FIOCLEX, termios.FIONCLEX:
        calls.add_rule(ALLOW, "ioctl", Arg(1, EQ, command))
    calls.add_rule(ALLOW, "tgkill", Arg(0, EQ, os.getpid()))  # for abort()
    calls.add_rule(ALLOW, "clone", Arg(0, MASKED_EQ, CLONE_THREAD, CLONE_THREAD))  # threads, but no processes
    calls.add_rule(ERRNO(errno.ENOSYS), "clone3")  # we cannot see its flags. The C library then tries `clone`
    return calls


def _enter_macos_sandbox(scratch: Path) -> None:
    """The call that `sandbox-exec` makes. From inside, the profile need not allow for starting Python."""

    def beneath(*paths: Path | str) -> str:
        return " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)

    profile = MACOS_PROFILE.format(readable=beneath(*libraries()), writable=beneath(scratch, os.devnull))
    error = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(profile.encode(), ctypes.c_uint64(0), ctypes.byref(error)):
        raise OSError(f"sandbox_init failed: {error.value!r}")
