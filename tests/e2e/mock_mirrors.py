"""A git repository, a Python index and a Debian archive, as files for the mock web servers."""

import gzip
import hashlib
import io
import tarfile
import zipfile
import zlib

CONTROL = (
    "Package: greeter\nVersion: 1\nArchitecture: all\n"
    "Maintainer: Nobody <nobody@allowed.test>\nDescription: one file\n"
)


def git_repository():
    """/repo.git, with the file `greeting`, for git's protocol that needs only a web server."""
    files = {"HEAD": b"ref: refs/heads/main\n"}

    def store(kind, content):
        stored = b"%s %d\0%s" % (kind, len(content), content)
        name = hashlib.sha1(stored).hexdigest()
        files[f"objects/{name[:2]}/{name[2:]}"] = zlib.compress(stored)
        return name

    tree = store(b"tree", b"100644 greeting\0" + bytes.fromhex(store(b"blob", b"from git\n")))
    person = "Nobody <nobody@allowed.test> 0 +0000"
    commit = store(b"commit", f"tree {tree}\nauthor {person}\ncommitter {person}\n\nOne\n".encode())
    files["info/refs"] = f"{commit}\trefs/heads/main\n".encode()
    return {f"/repo.git/{path}": content for path, content in files.items()}


def python_index():
    """/simple, with the module `greeter`."""
    name, wheel = "greeter-1-py3-none-any.whl", io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeter.py", "# from pip\n")
        for part, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greeter-1.dist-info/{part}", text)
    page = f'<!DOCTYPE html><a href="/wheels/{name}">{name}</a>'
    return {"/simple/greeter/": page.encode(), f"/wheels/{name}": wheel.getvalue()}


def tar_of(name, text):
    packed, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(text)
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue())


def debian_archive():
    """/debian, flat and unsigned, with the package `greeter`, which holds /greeting."""
    package = b"!<arch>\n"
    for name, content in {
        "debian-binary": b"2.0\n",
        "control.tar.gz": tar_of("./control", CONTROL),
        "data.tar.gz": tar_of("./greeting", "from apt\n"),
    }.items():
        package += f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n".encode()
        package += content + b"\n" * (len(content) % 2)
    digest = hashlib.sha256(package).hexdigest()
    index = f"{CONTROL}Filename: greeter.deb\nSize: {len(package)}\nSHA256: {digest}\n".encode()
    release = f"Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n {hashlib.sha256(index).hexdigest()}"
    return {
        "/debian/Release": f"{release} {len(index)} Packages\n".encode(),
        "/debian/Packages": index,
        "/debian/greeter.deb": package,
    }
