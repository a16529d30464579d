# shellcheck shell=bash
# Makes the lab's /scratch disk. debugfs fills it straight from the sources, with no root and no
# staging copy, and unlike `mkfs.ext4 -d` can keep times to the nanosecond.

scratch_prefix=/scratch/vmm
scratch_store=/scratch/store

# copy_commands FROM TO NAME...: prints the debugfs commands that copy FROM/NAME into TO.
copy_commands() (
	cd "$1" 2>/dev/null || exit 0
	to=${2#/scratch} names=()
	for name in "${@:3}"; do
		[[ ! -e $name ]] || names+=("$name")
	done
	((${#names[@]})) || exit 0
	find -H "${names[@]}" -printf '%y\t%m\t%T@\t%p\t%l\n' | from=$PWD to=$to awk -F '\t' '
		function quoted(path) { gsub(/"/, "\"\"", path); return "\"" path "\"" }
		$1 !~ /^[dfl]$/ { next }
		{ target = quoted(ENVIRON["to"] "/" $4); split($3, time, ".") }
		$1 == "d" { print "mkdir", target; print "sif", target, "mode", "04" sprintf("%04d", $2) }
		$1 == "f" { print "write", quoted(ENVIRON["from"] "/" $4), target }
		$1 == "l" { print "symlink", target, quoted($5) }
		{ print "sif", target, "mtime", "@" time[1]
		  # The low two bits extend the seconds.
		  printf "sif %s mtime_extra %.0f\n", target, substr(time[2], 1, 9) * 4 }'
)

# make_scratch DISK PREFIX STORE: formats DISK, and gives it PREFIX's programs and STORE's images.
make_scratch() {
	local disk=$1 prefix=$2 store=$3 programs commands errors
	truncate -s 32G "$disk"
	mkfs.ext4 -q -O ^has_journal -E lazy_itable_init=1,nodiscard,root_owner=0:0 \
		-b 4096 -I 256 -N 1000000 "$disk"
	# Ours only: once installed, we share bin with the whole system.
	programs=("$prefix"/bin/vmm*)
	commands=$(
		printf 'mkdir %s\n' "${scratch_prefix#/scratch}"{,/bin,/lib} "${scratch_store#/scratch}"
		copy_commands "$prefix/bin" "$scratch_prefix/bin" "${programs[@]##*/}"
		copy_commands "$prefix/lib" "$scratch_prefix/lib" vmm
		copy_commands "$store" "$scratch_store" images manifests layers
	)
	# Its status is 0 whatever happens. It prints its version, and then only errors.
	errors=$(debugfs -w -f - "$disk" <<<"$commands" 2>&1 >/dev/null | sed -n 2p)
	[[ -z $errors ]] || die "cannot fill the scratch disk: $errors"
}
