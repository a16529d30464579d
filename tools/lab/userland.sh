# shellcheck shell=bash disable=SC2154 # debian_arch is from machines.sh
# The programs of a lab whose architecture is not this machine's: a small Debian, on a disk.

userland_packages=(
	busybox-static bubblewrap ca-certificates cpio curl device-tree-compiler e2fsprogs iproute2 mount
	netbase openssl procps strace python3 python3-pytest python3-jsonschema python3-prometheus-client
	python3-yaml
	# What our programs link.
	libarchive13 libc-ares2 libfdt1 libhttp-parser2.9 libjansson4 libmd0 libmicrohttpd12 liburing2
)

# build_userland RESULT: makes RESULT/disk and RESULT/busybox.
build_userland() {
	say "building a Debian $debian_arch system for the lab (once, a minute)"
	foreign_root root "$debian_arch" "${userland_packages[@]}"
	rm -rf root/usr/share/{doc,info,locale,man}
	# The files stay the caller's, so these would drop root's privileges.
	find root -type f -perm -u+s -exec chmod u-s {} +
	cp root/usr/bin/busybox "$1/"
	mkfs.ext4 -q -O ^has_journal -b 4096 -d root "$1/disk" 1G >/dev/null
	# The lab lays this disk over the caller's files, whose programs and settings must not show.
	printf 'ea_set /%s trusted.overlay.opaque y\n' usr etc |
		debugfs -w -f - "$1/disk" &>/dev/null
}

# Prints the folder that build_userland filled.
cached_userland() {
	local inputs
	inputs=$(echo "${userland_packages[*]}" && declare -f build_userland && foreign_root_recipe)
	cached "lab-userland-$debian_arch" "$inputs" build_userland
}
