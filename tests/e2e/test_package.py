"""`make install` and `make deb`, from a clone that is gone by the time that vmm is used."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import GUESTS, KERNELS, PRIVATE_MOUNTS, SOAK, Vmm

pytestmark = pytest.mark.native

SOURCE = Path(__file__).resolve().parents[2]
BUILD = KERNELS.parents[1]
HAS_APPARMOR_4 = Path("/etc/apparmor.d/abi/4.0").exists()
# For bash -c, with the completion's file and a command line.
COMPLETE = """
    source "$0"
    COMP_LINE=$1 COMP_POINT=${#1} _vmm vmm "${1##*[ :]}"
    echo "${COMPREPLY[@]}"
"""


def call(*command, status=0, **options):
    """Its output. A `make` here must not inherit the variables of one that runs the tests."""
    env = {key: value for key, value in os.environ.items() if not re.match("MAKE|BUILD$", key)}
    env |= options.pop("env", {})
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, (command, done.stdout, done.stderr)
    return done.stdout + done.stderr


def make(*arguments, **options):
    return call(
        "make", "-s", "-C", SOURCE, f"BUILD={os.path.relpath(BUILD, SOURCE)}", *arguments, **options
    )


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def clone_source(folder):
    """Of the files as they are now, committed or not. Only `make soak` compiles them afresh."""
    origin, clone = folder / "origin", folder / "clone"
    git = ["git", f"--git-dir={origin}", f"--work-tree={SOURCE}"]
    call("git", "init", "-q", "--bare", origin)
    (origin / "info").mkdir(exist_ok=True)
    (origin / "info/exclude").write_text(f"/{os.path.relpath(BUILD, SOURCE)}/\n")
    call(*git, "add", "--all", cwd=SOURCE)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    call(*git, *identity, "commit", "-q", "--no-gpg-sign", "--no-verify", "-m", "As it is")
    call("git", "clone", "-q", "--depth=1", origin.as_uri(), clone)
    shutil.rmtree(origin)
    if not SOAK:
        for part in "obj", "gen":
            shutil.copytree(BUILD / part, clone / "build" / part)
        now = time.time()
        for path in (clone / "build").rglob("*"):
            os.utime(path, (now, now))
    return clone


def check_package(package, version):
    def field(name):
        return call("dpkg-deb", "--field", package, name)

    assert field("Version").strip() == version
    assert "libarchive" in field("Depends") and "qemu" not in field("Depends") + field("Recommends")
    assert "qemu" in field("Suggests")
    assert re.search(r"glibc \(= .+\)", field("Built-Using"))
    if SOAK:
        call("lintian", "--fail-on=error,warning", package)


@pytest.mark.soak
def test_an_ordinary_user_runs_what_was_installed(in_lab, tmp_path):
    """One test, because building, starting the lab and booting are most of its cost."""
    clone, job, prefix = clone_source(tmp_path), tmp_path / "job", tmp_path / "prefix"
    job.mkdir()
    call("make", "-s", f"-j{os.cpu_count()}", "install", f"PREFIX={prefix}", cwd=clone)
    call("make", "-s", "install", "PREFIX=/opt/vmm", f"DESTDIR={job}/staged", cwd=clone)
    for name, version in ("old.deb", "0.0.1"), ("new.deb", "0.0.2"):
        (clone / "build/lib/vmm/agent.cpio").touch()
        made = call("make", "-s", "deb", f"DEB_VERSION={version}", cwd=clone).splitlines()[-1]
        shutil.move(clone / made, job / name)
    check_package(job / "new.deb", "0.0.2")
    shutil.rmtree(clone)
    (job / "complete").write_text(COMPLETE)

    script = """
        rm -r /scratch/vmm
        mkdir -p /scratch/home /scratch/root /opt
        cp /run/busybox /scratch/root
        chown 1234:1234 /scratch/home
        as_user() {
            setpriv --reuid 1234 --regid 1234 --clear-groups env -i -C /scratch/home \\
                HOME=/scratch/home PATH=$bin "$@"
        }

        bin=/opt/vmm/bin
        cp -a staged/opt/vmm /opt
        as_user vmm image import /scratch/root first
        as_user vmm run first -- /busybox echo made >made
        rm -r /opt/vmm /scratch/home/.local

        bin=/usr/bin
        dpkg --no-triggers --install old.deb
        as_user vmm doctor
        as_user vmm image import /scratch/root first
        as_user vmm run first -- /busybox echo packaged >packaged
        id=$(as_user vmm create --name box first)
        as_user vmm exec $id -- /busybox sh -c 'echo kept >/dev/shm/state'

        dpkg --no-triggers --install new.deb
        as_user vmm gc
        as_user vmm snapshot $id before
        as_user vmm exec $id -- /busybox rm /dev/shm/state
        as_user vmm rollback $id before
        as_user vmm exec $id -- /busybox cat /dev/shm/state >upgraded
        as_user vmm run before -- /busybox cat /dev/shm/state >>upgraded
        for line in 'vmm exec b' 'vmm rollback box '; do
            as_user bash -c "$(cat complete)" /usr/share/bash-completion/completions/vmm "$line"
        done >completed
        as_user vmm rm $id

        # As where AppArmor can parse the profile.
        ls /etc/apparmor.d >profiles
        sed -i '/^abi/d; /userns,/d' /usr/share/vmm/apparmor-profile
        /var/lib/dpkg/info/vmm-sandbox.postinst configure
        test -f /etc/apparmor.d/vmm

        dpkg --no-triggers --purge vmm-sandbox
        find /usr/bin /usr/lib /usr/share /etc/apparmor.d -maxdepth 1 -name 'vmm*' >left"""
    empty_store = {**os.environ, "VMM_HOME": str(tmp_path / "store")}
    lines_of = in_lab(job, script, vmm=prefix / "bin/vmm", env=empty_store)
    assert lines_of("made") == ["made"] and lines_of("packaged") == ["packaged"]
    assert lines_of("upgraded") == ["kept", "kept"]
    sandboxes, snapshots = lines_of("completed")
    assert "box" in sandboxes.split() and snapshots == "before"
    assert ("vmm" in lines_of("profiles")) == HAS_APPARMOR_4
    assert lines_of("left") == []


def check_manual(prefix):
    pages = prefix / "share/man/man1"
    overview = call(prefix / "bin/vmm", "--help")
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", overview, re.MULTILINE)
    assert "image import" in commands
    for command in ["", *commands]:
        page = pages / ("-".join(["vmm", *command.split()]) + ".1")
        shown = call("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page)
        assert "warning:" not in shown
        said = call(prefix / "bin/vmm", *command.split(), "--help")
        said = re.split(r"(?i)^usage:", said, maxsplit=1, flags=re.M)[1]
        words = re.sub(r"(?m)^(\w+|example):$", "", said).split()
        assert set(words) <= set(shown.split()), command


def check_notices(prefix):
    documents = prefix / "share/doc/vmm-sandbox"
    notice = (documents / "kernel/NOTICE").read_text()
    assert re.search(r"Version: Linux 6\.12\.\d+", notice) and "Taken from: " in notice
    assert "CONFIG_VIRTIO_BLK=y" in (documents / "kernel/kernel-lean.config").read_text()
    assert "Version 2, June 1991" in (documents / "kernel/GPL-2").read_text()
    assert "usage" in call(documents / "kernel/recipe/kernel-config/build-lean", status=1)
    assert {"libc.copyright", "liburing.copyright"} <= files_in(documents / "libraries")


def check_profile(prefix, named_prefix):
    profile = (prefix / "share/vmm/apparmor-profile").read_text()
    folder, programs = re.search(r'"(.*)/\{(.*)\}"', profile).groups()
    assert folder == f"{named_prefix}/bin" and {"vmm", "vmm-gateway"} <= set(programs.split(","))
    assert "  userns,\n" in profile
    if not HAS_APPARMOR_4:
        profile = profile.replace("abi/4.0", "abi/3.0").replace("userns,", "")
    call("/usr/sbin/apparmor_parser", "--skip-kernel-load", "--skip-cache", input=profile)


def test_install_upgrade_and_uninstall(tmp_path):
    places = "PREFIX=/opt/my tools/", f"DESTDIR={tmp_path}"
    prefix = tmp_path / "opt/my tools"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/other").touch()
    (tmp_path / "listed").write_text("run @PREFIX@/bin/vmm\n")
    make(
        "install",
        *places,
        env={"INSTALL_FILES": f"{tmp_path}/listed:share/vmm/old/unit"},
        umask=0o77,
    )

    assert (prefix / "share/vmm/old/unit").read_text() == "run /opt/my tools/bin/vmm\n"
    for name in files_in(prefix) - {"bin/other"}:
        assert (prefix / name).stat().st_mode & 0o777 in (0o644, 0o755), name
    for name in "kernel-lean", "agent.cpio":
        assert (prefix / "lib/vmm" / name).stat().st_mtime_ns == (KERNELS / name).stat().st_mtime_ns
    check_manual(prefix)
    check_notices(prefix)
    check_profile(prefix, "/opt/my tools")

    with (prefix / "bin/vmm").open("rb") as running:
        make("install", *places)
        assert os.fstat(running.fileno()).st_nlink == 0, "it was overwritten in place"
    assert not (prefix / "share/vmm/old").exists()

    make("uninstall", *places)
    assert files_in(prefix) == {"bin/other"} and not list(prefix.rglob("vmm*"))
    assert "PREFIX" in make("uninstall", *places, status=2)
    assert "absolute" in make("install", "PREFIX=here", status=2)


def test_the_version_names_every_format():
    assert re.fullmatch(
        r"vmm [\d.]+ \(snapshot format \d+, protocol \d+\)\n"
        r"export format \d+, machine \d+, agent revision \d+\n",
        call("vmm", "--version"),
    )


def test_the_lab_says_how_to_get_qemu(tmp_path):
    for tool in "dirname", "realpath", "sed":
        (tmp_path / tool).symlink_to(shutil.which(tool))
    said = call(shutil.which("vmm"), "lab", "--", "true", env={"PATH": str(tmp_path)}, status=125)
    installer = re.search(r"qemu-system-.*\(run (.*) lab\)", said)[1]
    assert Path(installer).parent == KERNELS / "lab" and os.access(installer, os.X_OK)


def test_doctor_points_to_the_apparmor_profile(tmp_path):
    script = """
        mount -t tmpfs none /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        exec "$@" """
    host = [*PRIVATE_MOUNTS, "sh", "-ec", script, "sh", GUESTS / "without", "namespaces"]
    checks = Vmm(tmp_path).json("doctor", "--json", prefix=host, status=1)["checks"]
    (detail,) = (check["detail"] for check in checks if check["name"] == "namespaces")
    profile = Path(re.search(r"install -m 644 '(.*)' /etc/apparmor.d/vmm", detail)[1])
    assert f'"{BUILD}/bin/' in profile.read_text()


def complete(store, line):
    bash = ["bash", "-c", COMPLETE, SOURCE / "tools/package/completion.bash", line]
    return set(store.text(prefix=bash, cwd=store.home).split())


def test_completion_of_commands_options_and_images(own_store):
    for line, expected in {
        "vmm ro": {"rollback"},
        "vmm image i": {"import"},
        "vmm snapshot e": {"export"},
        "vmm run --allow": {"--allow", "--allow-file"},
        "vmm lab --cou": {"--count"},
        "vmm run ": {"static"},
        "vmm run -i --mem 1G -u root s": {"static"},
        "vmm image rm other s": {"static"},
        "vmm push --json s": {"static"},
        "vmm pull --d": {"--digest"},
        "vmm run --kernel lay": {"layers"},
        "vmm run --mem ": set(),
        "vmm run static -- --": set(),
        "vmm absent ": set(),
    }.items():
        assert complete(own_store, line) == expected, line
