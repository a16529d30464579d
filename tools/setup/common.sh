# shellcheck shell=bash
# Errors and the download-and-build cache, for the scripts that source this file.

set -Eeuo pipefail
shopt -s inherit_errexit

# depmod and mkfs.ext4 need no root, but live here.
PATH+=:/usr/sbin:/sbin
cache=${XDG_CACHE_HOME:-$HOME/.cache}/vmm

# This machine's architecture, as the Makefile names it.
# shellcheck disable=SC2034 # for the scripts that source this file
host_arch=${HOSTTYPE/aarch64/arm64}

say() { echo "${0##*/}: $*" >&2; }

die() {
	say "$@"
	exit "${failure_status:-1}"
}

# require_tools GROUP TOOL...: names every missing tool in one line.
require_tools() {
	local group=$1 tool missing=()
	for tool in "${@:2}"; do
		type -P "$tool" >/dev/null || missing+=("$tool")
	done
	((${#missing[@]} == 0)) ||
		die "cannot find ${missing[*]} (run ${BASH_SOURCE[0]%/*}/install-packages $group)"
}

# libraries ARCH: prints the Debian packages that the programs are compiled against.
libraries() {
	printf '%s\n' libc6-dev liburing-dev libjansson-dev libmd-dev zlib1g-dev libarchive-dev \
		libext2fs-dev libssl-dev libzstd-dev libc-ares-dev libhttp-parser-dev libcurl4-openssl-dev \
		libmicrohttpd-dev libgnutls28-dev nettle-dev
	[[ $1 != arm64 ]] || echo libfdt-dev
}

# qemu_package ARCH: prints the Debian package that emulates such a host.
qemu_package() {
	if [[ $1 == arm64 ]]; then echo qemu-system-arm; else echo qemu-system-x86; fi
}

# cached NAME INPUTS COMMAND...: prints the folder that `COMMAND... FOLDER` filled, and runs
# that only if no earlier call had the same NAME and INPUTS. The command starts in an empty
# temporary folder. Call this as `folder=$(cached ...)`: in a condition, errors go unseen.
cached() {
	local name=$1 key entry
	key=$(sha256sum <<<"$2")
	entry=$cache/$name-${key:0:16}
	if [[ ! -d $entry ]]; then
		mkdir -p "$cache"
		fill_cache_entry "$entry" "$cache/$name" "${@:3}" >&2
	fi
	echo "$entry"
}

fill_cache_entry() (
	entry=$1 lock=$2.lock partial=$2.partial
	exec 9>"$lock"
	flock 9
	[[ ! -d $entry ]] || exit 0
	trap 'rm -rf "$partial"' EXIT
	rm -rf "$partial"
	mkdir -p "$partial"/{work,result}
	cd "$partial/work"
	"${@:3}" "$partial/result"
	sync "$partial"/result/*
	mv "$partial/result" "$entry"
)

# publish SOURCE TARGET: copies a file, atomically. It keeps its time, because snapshots are
# keyed by their kernel's.
publish() {
	[[ -e $2 && ! $1 -nt $2 && ! $1 -ot $2 ]] && cmp -s "$1" "$2" && return
	mkdir -p "$(dirname "$2")"
	cp --preserve=timestamps "$1" "$2.$$"
	chmod 644 "$2.$$"
	mv "$2.$$" "$2"
}
