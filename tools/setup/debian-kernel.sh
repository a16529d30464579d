# shellcheck shell=bash
# Fetches Debian's prebuilt kernels without installing them. Source common.sh first.
# A FLAVOUR, such as amd64, cloud-arm64 or arm64-16k, names an architecture, perhaps a foreign one.

# fetch_apt_lists ARCHITECTURE FOLDER: fills FOLDER with the package lists of apt's sources.
fetch_apt_lists() {
	local options=(-c "$2/apt.conf" -o Dir::State::Lists="$2/lists")
	say "fetching the $1 package lists"
	mkdir -p "$2/lists/partial"
	cat >"$2/apt.conf" <<-EOF
		#clear APT::Architectures;
		#clear APT::Update;
		#clear Acquire::IndexTargets::deb::DEP-11;
		APT::Architecture "$1";
		APT::Architectures { "$1"; };
		Acquire::GzipIndexes "true";
		Acquire::Languages "none";
		Dir::State::status "/dev/null";
		Dir::Cache::pkgcache "";
		Dir::Cache::srcpkgcache "";
	EOF
	# A third party's source may fail, or lack the architecture: only the kernel matters.
	apt-get update -qq "${options[@]}" -o APT::Sandbox::User="$(id -un)" 2>errors || true
	apt-cache "${options[@]}" show "linux-image-$1" &>/dev/null ||
		die "apt's sources gave no kernel for $1: $(<errors)"
}

# set_apt_options FLAVOUR: sets apt_options to what apt needs for the flavour's architecture.
# A foreign one gets private lists, which need no root. They are renewed when the system's are.
set_apt_options() {
	local architecture=${1%-16k} releases lists
	architecture=${architecture##*-}
	type -P apt-cache >/dev/null || die "cannot fetch Debian's kernel without apt"
	apt_options=()
	[[ $architecture != "$(dpkg --print-architecture)" ]] || return 0
	releases=$(cksum /var/lib/apt/lists/*Release 2>/dev/null) || true
	lists=$(cached apt-lists "$architecture $releases" fetch_apt_lists "$architecture")
	apt_options=(-c "$lists/apt.conf" -o Dir::State::Lists="$lists/lists")
}

# debian_kernel_package FLAVOUR: prints the current package, such as linux-image-6.12.9-amd64.
debian_kernel_package() {
	local meta package apt_options
	set_apt_options "$1"
	# Bookworm's default kernel is 6.1, and it has 6.12 under another name.
	for meta in "linux-image-6.12-$1" "linux-image-$1"; do
		package=$(LC_ALL=C apt-cache "${apt_options[@]}" depends "$meta" 2>/dev/null |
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
	local package apt_options
	set_apt_options "$1"
	package=$(debian_kernel_package "$1")
	kernel_version=${package#linux-image-}
	say "fetching $package (once)"
	apt-get "${apt_options[@]}" download -qq -o APT::Sandbox::User="$(id -un)" "$package" ||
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
