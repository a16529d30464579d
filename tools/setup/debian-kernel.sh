# shellcheck shell=bash
# Fetches Debian's prebuilt kernels without installing them. Source common.sh first.

# debian_kernel_package FLAVOUR: prints the current package, such as linux-image-6.12.9-amd64.
debian_kernel_package() {
	local meta package
	type -P apt-cache >/dev/null || die "cannot fetch Debian's kernel without apt"
	# Bookworm's default kernel is 6.1, and it has 6.12 under another name.
	for meta in "linux-image-6.12-$1" "linux-image-$1"; do
		package=$(LC_ALL=C apt-cache depends "$meta" 2>/dev/null |
			awk '$1 == "Depends:" && $2 ~ /^linux-image-[0-9]/ && !found++ { print $2 }') || true
		if [[ $package ]]; then
			echo "$package"
			return
		fi
	done
	die "apt knows no linux-image-$1 (on Debian, run apt-get update)"
}

# unpack_debian_kernel FLAVOUR: makes ./vmlinuz and ./modules, and sets kernel_version.
unpack_debian_kernel() {
	local package
	package=$(debian_kernel_package "$1")
	kernel_version=${package#linux-image-}
	say "fetching $package (once)"
	apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package" ||
		die "cannot download $package (run apt-get update)"
	dpkg-deb -x "$package"_*.deb package
	[[ -d package/lib ]] || ln -s usr/lib package/lib
	cp "package/boot/vmlinuz-$kernel_version" vmlinuz
	ln -s "package/lib/modules/$kernel_version" modules
}

# module_file FOLDER NAME: prints the module's path, or nothing. Dashes equal underscores.
module_file() {
	find -H "$1" -regextype posix-extended -regex ".*/${2//[-_]/[-_]}\.ko(\.(xz|zst|gz))?" \
		-print -quit
}

# copy_modules FROM TO NAME...: writes TO/NN-name.ko, uncompressed and numbered in the order to
# load them, for each NAME that is a module under FROM and for what it depends on.
# It follows modinfo because Debian's packages hold no modules.dep, and depmod takes seconds.
copy_modules() {
	local from=$1 to=$2 name count=0
	local -A visited=()
	mkdir -p "$to"
	for name in "${@:3}"; do
		copy_module "$name"
	done
}

copy_module() {
	local name=${1//-/_} file dependencies dependency
	[[ -z ${visited[$name]-} ]] || return 0
	visited[$name]=1
	file=$(module_file "$from" "$name")
	[[ $file ]] || return 0
	case $file in
	*.xz) xz -dc "$file" ;;
	*.zst) zstd -qdc "$file" ;;
	*.gz) gzip -dc "$file" ;;
	*) cat "$file" ;;
	esac >"$to/$name.ko"
	dependencies=$(modinfo -F depends "$to/$name.ko")
	for dependency in ${dependencies//,/ }; do
		copy_module "$dependency"
	done
	count=$((count + 1))
	mv "$to/$name.ko" "$to/$(printf %02d "$count")-$name.ko"
}
