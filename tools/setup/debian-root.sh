# shellcheck shell=bash disable=SC2164 # common.sh makes every error fatal
# Builds Debian roots with mmdebstrap, from this machine's own mirrors. Source common.sh first.

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

# Prints this release's own archives in sources.list form: no third parties, no backports.
debian_sources() {
	# shellcheck disable=SC2016 # apt expands these
	apt-get indextargets --format '$(CODENAME) $(REPO_URI)' \
		'Origin: Debian' 'Component: main' 'Identifier: Packages' |
		awk -v release="$release" '$1 ~ "^" release "(-updates|-security)?$" && !seen[$1]++ {
			sub("/$", "", $2); print "deb", $2, $1, "main" }'
}

# bootstrap TARGET OPTION...: runs mmdebstrap, and shows its last words if it fails.
bootstrap() (
	log=$PWD/mmdebstrap.log proxy=''
	require_tools image mmdebstrap
	mapfile -t sources < <(debian_sources)
	((${#sources[@]})) || die "apt lists no Debian $release archive (on Debian, run apt-get update)"
	# Through the environment, because mmdebstrap leaves its apt options in the image.
	eval "$(apt-config shell proxy Acquire::http::Proxy)"
	[[ -z $proxy ]] || export http_proxy=$proxy
	# It would clamp the times of Python's sources, which makes every .pyc stale.
	unset SOURCE_DATE_EPOCH
	# In a user namespace mmdebstrap may not enter the caller's folders.
	cd /
	mmdebstrap "${@:2}" "$release" "$1" "${sources[@]}" </dev/null 2>"$log" || {
		tail -n 15 "$log" >&2
		exit 1
	}
)

# extract_packages FOLDER DEBIAN_ARCH PACKAGE...: unpacks them, and what they depend on, into the
# new FOLDER. It runs none of their code, and so needs no privilege.
extract_packages() {
	local name includes=("${@:3}")
	for name in bin sbin lib; do
		install -d -m 755 "$1" "$1/usr" "$1/usr/$name"
		ln -s "usr/$name" "$1/$name"
	done
	TAR_OPTIONS='--preserve-permissions --no-same-owner' bootstrap "$(realpath "$1")" \
		--mode=chrootless --variant=extract --skip=check/empty --architectures="$2" \
		"${includes[@]/#/--include=}" || die "mmdebstrap cannot unpack Debian's $2 packages"
}

# foreign_root FOLDER DEBIAN_ARCH PACKAGE...: makes a working root for a CPU whose programs cannot
# run here. In place of the packages' own scripts, it does the part of their work that we need.
foreign_root() (
	umask 022
	extract_packages "$1" "$2" '?essential' mawk "${@:3}"
	cd "$1"
	# Every file will be root's, and these are meant for lesser groups.
	find . -type f -perm -g+s -exec chmod g-s {} +
	write_base_files
	link_alternatives
	[[ ! -e usr/bin/python3 ]] || compile_python
)

write_base_files() {
	install -d -m 755 home mnt opt srv usr/local/{bin,sbin,lib}
	install -d -m 700 root
	rm -rf var/run var/lock
	ln -s /run /run/lock var/
	cp usr/share/base-passwd/passwd.master etc/passwd
	cp usr/share/base-passwd/group.master etc/group
	awk -F : '{ print $1 ":*:::::::" }' etc/passwd >etc/shadow
	chmod 600 etc/shadow
	cp usr/share/base-files/profile etc/
	cp usr/share/libc-bin/nsswitch.conf etc/
	printf '%s localhost\n' 127.0.0.1 ::1 >etc/hosts
	printf '%s required pam_permit.so\n' auth account session >etc/pam.d/common-auth
	touch etc/pam.d/common-{account,password,session,session-noninteractive}
	if [[ -d usr/share/ca-certificates/mozilla ]]; then
		awk 1 usr/share/ca-certificates/mozilla/*.crt >etc/ssl/certs/ca-certificates.crt
		ln -s /etc/ssl/certs/ca-certificates.crt usr/lib/ssl/cert.pem 2>/dev/null || true
	fi
}

link_alternatives() {
	local pair library
	for pair in awk=mawk which=which.debianutils cc=gcc pager=more nodejs=node; do
		[[ ! -e usr/bin/${pair#*=} ]] || ln -sf "${pair#*=}" "usr/bin/${pair%=*}"
	done
	for library in usr/lib/*/{blas/libblas,lapack/liblapack}.so.3; do
		[[ ! -e $library ]] || ln -sr "$library" "${library%/*/*}/"
	done
}

# Bytecode depends on Python's version, which is this machine's too, and not on the CPU.
compile_python() {
	require_tools test /usr/bin/python3
	# Some packages ship sources that are not meant to compile.
	env -u SOURCE_DATE_EPOCH -u PYTHONPYCACHEPREFIX /usr/bin/python3 -m compileall -qq \
		-x '/(tests|sympy)/' -s "$PWD" -p / "$PWD"/usr/lib/python3* || true
}

# What a cached foreign root depends on, beside its packages.
foreign_root_recipe() {
	echo "$release"
	declare -f extract_packages foreign_root write_base_files link_alternatives compile_python
}
