/*
 * What a build runs in the guest, in any POSIX shell. The caller's texts are their arguments, and
 * never part of them.
 */
#pragma once

/* COMMAND. As in E2B it gets a login shell, but the profile does not undo the image's PATH. */
#define SCRIPT_LOGIN                                                                               \
	"shell=/bin/bash; [ -x $shell ] || shell=/bin/sh\n"                                        \
	"VMM_PATH=$PATH exec $shell -l -c '[ \"$PATH\" = \"$VMM_PATH\" ] || "                      \
	"PATH=$VMM_PATH:$PATH; unset VMM_PATH; '\"$1\""

/* NAME. Small images have no useradd. */
#define SCRIPT_ADD_USER                                                                            \
	"set -e; PATH=$PATH:/usr/sbin:/sbin; id=1000\n"                                            \
	"while IFS=: read -r name _; do [ \"$name\" != \"$1\" ] || exit 0; done </etc/passwd\n"    \
	"if command -v useradd >/dev/null; then exec useradd -m -- \"$1\"; fi\n"                   \
	"case $1 in .* | *[!A-Za-z0-9._-]*) echo 'that is no name for a user' >&2; exit 1 ;; "     \
	"esac\n"                                                                                   \
	"while grep -qs \":$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n"               \
	"echo \"$1:x:$id:$id::/home/$1:/bin/sh\" >>/etc/passwd\n"                                  \
	"echo \"$1:x:$id:\" >>/etc/group\n"                                                        \
	"mkdir -p \"/home/$1\"; chown $id:$id \"/home/$1\""

#define COPY_STAGE "/.vmm-copy"

/*
 * SOURCE DESTINATION OWNER MODE USER. DESTINATION starts at USER's home, or with no USER here.
 * Folders that exist keep their owner and mode, and links to folders are followed.
 */
#define SCRIPT_COPY                                                                                \
	"set -e; PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH; stage=" COPY_STAGE "\n"                 \
	"from=$stage/files/$1 to=$2 owner=$3 mode=$4 base=$PWD\n"                                  \
	"[ -z \"$5\" ] || base=/\n"                                                                \
	"while IFS=: read -r name _ uid gid _ home _; do\n"                                        \
	"  case $5 in \"$name\" | \"$uid\") base=$home ;; esac\n"                                  \
	"  case $owner in \"$name\" | \"$uid\") owner=$uid:$gid ;; esac\n"                         \
	"done </etc/passwd\n"                                                                      \
	"case $to in /*) ;; *) to=$base/$to ;; esac\n"                                             \
	"make_folder() {\n"                                                                        \
	"  [ ! -d \"$1\" ] || return 0\n"                                                          \
	"  make_folder \"$(dirname \"$1\")\"\n"                                                    \
	"  [ -d \"$1\" ] || { mkdir \"$1\"; chown -- \"$owner\" \"$1\"; }\n"                       \
	"}\n"                                                                                      \
	"is_folder() { [ -d \"$1\" ] && [ ! -L \"$1\" ]; }\n"                                      \
	"merge() {\n"                                                                              \
	"  if is_folder \"$1\" && [ -d \"$2\" ]; then\n"                                           \
	"    for entry in \"$1\"/* \"$1\"/.[!.]* \"$1\"/..?*; do\n"                                \
	"      if [ -e \"$entry\" ] || [ -L \"$entry\" ]; then\n"                                  \
	"        merge \"$entry\" \"$2/${entry##*/}\"\n"                                           \
	"      fi\n"                                                                               \
	"    done\n"                                                                               \
	"  else\n"                                                                                 \
	"    if [ -e \"$2\" ] || [ -L \"$2\" ]; then rm -f \"$2\"; fi\n"                           \
	"    mv \"$1\" \"$2\"\n"                                                                   \
	"  fi\n"                                                                                   \
	"}\n"                                                                                      \
	"mkdir $stage/files\n"                                                                     \
	"if [ \"$(head -c 2 $stage/archive)\" = \"$(printf '\\037\\213')\" ]; then z=z; else z=; " \
	"fi\n"                                                                                     \
	"tar -x${z}f $stage/archive -C $stage/files\n"                                             \
	"[ -e \"$from\" ] || [ -L \"$from\" ] || { echo \"the upload has no $1\" >&2; exit 1; }\n" \
	"chown -hR -- \"$owner\" \"$from\"\n"                                                      \
	"if [ -n \"$mode\" ] && [ ! -L \"$from\" ]; then\n"                                        \
	"  chmod -R \"$mode\" \"$from\"\n"                                                         \
	"  find \"$from\" -type d -perm -400 -exec chmod u+x {} +\n"                               \
	"  find \"$from\" -type d -perm -040 -exec chmod g+x {} +\n"                               \
	"  find \"$from\" -type d -perm -004 -exec chmod o+x {} +\n"                               \
	"fi\n"                                                                                     \
	"if is_folder \"$from\"; then\n"                                                           \
	"  make_folder \"$to\"\n"                                                                  \
	"else\n"                                                                                   \
	"  if [ -d \"$to\" ] || [ -z \"${to##*/}\" ]; then to=$to/${from##*/}; fi\n"               \
	"  make_folder \"$(dirname \"$to\")\"\n"                                                   \
	"fi\n"                                                                                     \
	"merge \"$from\" \"$to\"\n"                                                                \
	"rm -rf $stage"
