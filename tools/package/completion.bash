# shellcheck shell=bash
# Bash completion for vmm. Commands, options and operands are read from --help as they are needed.

# Offers the lines of stdin that start with $current. Not compgen -W, which would expand them.
_vmm_offer() {
	local line
	while IFS= read -r line; do
		[[ $line != "$current"* ]] || COMPREPLY+=("${line:${#current}-${#replaced}}")
	done
}

_vmm_files() {
	compopt -o filenames 2>/dev/null
	_vmm_offer < <(compgen -f -- "$current")
}

# _vmm_list [image|snapshot|pool]: prints the names of those, or the ids and names of sandboxes.
_vmm_list() {
	local keys=name
	(($#)) || keys='id|name'
	[[ ${1-} != pool ]] || keys=from
	"$program" "$@" ls --json 2>/dev/null | grep -oE "\"($keys)\": *\"[^\"]*" | sed 's/.*"//'
}

# _vmm_value PLACEHOLDER: offers what may stand for it in $command.
_vmm_value() {
	case $command:$1 in
	'pool rm:FROM') _vmm_offer < <(_vmm_list pool) ;;
	*:ID) _vmm_offer < <(_vmm_list) ;;
	*:FROM) _vmm_offer < <(_vmm_list image && _vmm_list snapshot) ;;
	*:IMAGE | *:IMAGE:* | 'image rm:NAME') _vmm_offer < <(_vmm_list image) ;;
	*:SNAPSHOT | 'snapshot rm:NAME' | 'snapshot export:NAME') _vmm_offer < <(_vmm_list snapshot) ;;
	push:ID\|*) _vmm_offer < <(_vmm_list && _vmm_list snapshot && _vmm_list image) ;;
	cp:SOURCE | cp:DESTINATION)
		_vmm_offer < <(_vmm_list | sed 's/$/:/')
		((${#COMPREPLY[@]} == 0)) || compopt -o nospace 2>/dev/null
		_vmm_files
		;;
	*:FILE | *:PATH | *:DIR | *:PROGRAM | *:SOURCE | *:HOST:GUEST) _vmm_files ;;
	esac
}

# _vmm_arguments WORD...: completes what follows these arguments of $command.
_vmm_arguments() {
	local help options operands argument='' count=0 word
	# shellcheck disable=SC2086 # a command may be two words
	help=$("$program" $command --help 2>/dev/null)
	# A line for each spelling of each option, followed by its placeholder if it has one.
	options=$(sed -En 's/^ +((-[a-zA-Z]), )?(--[a-z0-9-]+)( [^ a-z(][^ ]*)?.*/\3\4\n\2\4/p' <<<"$help")
	read -ra operands < <(sed -En 's/\[OPTION\]\.\.\.|\[?-- .*|[][]//g
		s/^[Uu]sage: vmm [a-z -]*//p' <<<"$help")
	for word; do
		if [[ $argument ]]; then
			argument=''
		elif [[ $word == -- ]]; then
			return
		elif [[ $word == -?* ]]; then
			argument=$(awk -v option="$word" '$1 == option { print $2; exit }' <<<"$options")
		else
			count=$((count + 1))
		fi
	done
	if [[ $argument ]]; then
		_vmm_value "$argument"
	elif [[ $current == -* ]]; then
		_vmm_offer < <(grep -o '^--[^ ]*' <<<"$options"$'\n--help')
	elif ((count < ${#operands[@]})); then
		_vmm_value "${operands[count]%...}"
	elif [[ ${operands[*]} == *... ]]; then
		_vmm_value "${operands[-1]%...}"
	fi
}

_vmm() {
	local program=${1/#\~/$HOME} replaced=$2 line=${COMP_LINE:0:COMP_POINT}
	local words current='' commands command
	# Not COMP_WORDS, which splits an image's name at its colon.
	read -ra words <<<"$line"
	if [[ $line != *[[:space:]] ]]; then
		current=${words[-1]}
		unset 'words[-1]'
	fi
	COMPREPLY=()
	commands=$("$program" --help | sed -En '/^Commands:/,/^$/ s/^  ([a-z][a-z -]*[a-z]) +[A-Z].*/\1/p')
	if ((${#words[@]} == 1)); then
		_vmm_offer < <(printf '%s\n' "$commands" --help --version | cut -d ' ' -f 1 | sort -u)
	elif command="${words[1]} ${words[2]-}" && grep -qxF -- "$command" <<<"$commands"; then
		_vmm_arguments "${words[@]:3}"
	else
		command=${words[1]}
		((${#words[@]} > 2)) ||
			_vmm_offer < <(awk -v first="$command" '$1 == first && $2 { print $2 }' <<<"$commands")
		! grep -qxF -- "$command" <<<"$commands" || _vmm_arguments "${words[@]:2}"
	fi
}

complete -F _vmm vmm
