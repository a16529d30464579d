"""Tars made entry by entry, a store to import them into, and its images as debugfs sees them."""

import io
import os
import random
import re
import shutil
import subprocess
import tarfile

from harness import error_line

SBIN_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
MIB = 1 << 20
MTIME = 1_700_000_000


def noise(size):
    return random.Random(size).randbytes(size)


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def file(name, data=b"", **fields):
    return entry(name, data=data, **fields)


def directory(name, mode=0o755, **fields):
    return entry(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=target)


def xattrs(values):
    return {f"SCHILY.xattr.{name}": os.fsdecode(value) for name, value in values.items()}


def tar_of(*entries, dialect=tarfile.PAX_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=dialect) as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def e2fsprogs_path(program):
    return shutil.which(program, path=SBIN_PATH)


def e2fsprogs(program, *arguments):
    command = [e2fsprogs_path(program), *arguments]
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Image:
    """An ext4 image that e2fsck has found clean."""

    def __init__(self, path):
        self.path = path
        assert b"? no" not in e2fsprogs("e2fsck", "-fn", path)

    def debugfs(self, request):
        return e2fsprogs("debugfs", "-R", request, self.path)

    def read(self, path):
        return self.debugfs(f'cat "{path}"')

    def stat(self, path):
        return os.fsdecode(self.debugfs(f'stat "{path}"'))

    def field(self, path, label):
        return re.search(rf"\b{label}: +(\S+)", self.stat(path))[1]

    def access(self, path):
        mode, user, group = (self.field(path, label) for label in ("Mode", "User", "Group"))
        return int(mode, 8), int(user), int(group)

    def names(self, path):
        rows = [line.split(b"/") for line in self.debugfs(f'ls -p "{path}"').splitlines() if line]
        return {os.fsdecode(row[5]) for row in rows if row[1] != b"0"} - {".", "..", "lost+found"}

    def xattr(self, path, name):
        return self.debugfs(f'ea_get -f /dev/stdout "{path}" {name}')


class Store:
    def __init__(self, home):
        self.home = home

    def run(self, source, name="test", flags=(), **options):
        """`source` is a path, or bytes for stdin."""
        piped = isinstance(source, bytes)
        return subprocess.run(
            ["vmm", "image", "import", *flags, "-" if piped else source, name],
            input=source if piped else b"",
            env={**os.environ, "VMM_HOME": str(self.home)},
            capture_output=True,
            check=False,
            **options,
        )

    def load(self, source, **options):
        result = self.run(source, **options)
        assert (result.returncode, result.stdout) == (0, b"test\n"), result.stderr
        return self.newest_image()

    def newest(self, folder):
        files = (path for path in self.files(folder) if not path.suffix)
        return max(files, key=lambda path: path.stat().st_mtime_ns)

    def newest_image(self):
        return Image(self.newest("layers"))

    def files(self, folder):
        return sorted((self.home / folder).glob("*"))

    def refusal(self, source, **options):
        """The one line of an import that must fail and leave the store as it was."""
        folders = ("images", "manifests", "layers")
        before = [self.files(folder) for folder in folders]
        result = self.run(source, **options)
        assert (result.returncode, result.stdout) == (125, b""), result.stderr
        assert [self.files(folder) for folder in folders] == before
        return error_line(result.stderr)
