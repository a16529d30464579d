#include "guest/account.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/path.h"
#include "guest/sudo.h"
#include "vmm/base/fd.h"

#define MAX_TABLE_BYTES (16 * MIB)
#define DEFAULT_UID_TEXT "1000"

/* The columns that passwd and group share, then those of each. */
enum {
	NAME = 0,
	ID = 2,
	PRIMARY_GROUP = 3,
	HOME = 5,
	MEMBERS = 3,
	COLUMN_COUNT = 7
};

struct row {
	struct slice column[COLUMN_COUNT];
	uint32_t id;
};

/* Takes the text up to `separator`, or all of it, off `rest`. */
static struct slice cut(struct slice *rest, char separator)
{
	const uint8_t *end = rest->len ? memchr(rest->data, separator, rest->len) : NULL;
	struct slice part = {rest->data, end ? (size_t)(end - rest->data) : rest->len};

	*rest = end ? (struct slice){end + 1, rest->len - part.len - 1} : slice_of_str("");
	return part;
}

static bool same_text(struct slice a, struct slice b)
{
	return a.len == b.len && !memcmp(a.data, b.data, a.len);
}

static bool parse_id(struct slice text, uint32_t *id)
{
	uint64_t value = 0;

	for (size_t i = 0; i < text.len; i++) {
		if (text.data[i] < '0' || text.data[i] > '9')
			return false;
		value = value * 10 + (text.data[i] - '0');
		if (value >= UINT32_MAX) /* to setresuid, -1 means "stay root" */
			return false;
	}
	*id = (uint32_t)value;
	return text.len > 0;
}

static bool next_row(struct slice *table, struct row *row)
{
	while (table->len) {
		struct slice line = cut(table, '\n');

		for (size_t i = 0; i < COLUMN_COUNT; i++)
			row->column[i] = cut(&line, ':');
		if (row->column[NAME].len && row->column[NAME].data[0] != '#' &&
		    parse_id(row->column[ID], &row->id))
			return true;
	}
	return false;
}

/* `key` is a number or a name. */
static bool find_row(struct slice table, struct slice key, struct row *row)
{
	uint32_t id;
	bool numeric = parse_id(key, &id);

	while (next_row(&table, row))
		if (numeric ? row->id == id : same_text(row->column[NAME], key))
			return true;
	return false;
}

static void stat_table(const char *etc, const char *name, struct stat *seen)
{
	char path[PATH_MAX];

	if (agent_path_join(path, etc, name) || stat(path, seen))
		*seen = (struct stat){0};
}

/* A missing file reads as empty. So does a FIFO, which would otherwise hang every request. */
static int read_table(const char *etc, const char *name, struct buf *table, struct stat *seen,
		      struct err *err)
{
	char path[PATH_MAX];
	int rc = agent_path_join(path, etc, name);

	stat_table(etc, name, seen);
	if (!rc && S_ISREG(seen->st_mode))
		rc = file_read(AT_FDCWD, path, table, MAX_TABLE_BYTES);
	return rc ? err_sys(err, rc, "cannot read %s/%s", etc, name) : 0;
}

static void set_text(struct buf *to, struct slice text)
{
	buf_append(to, text.data, text.len);
	buf_append(to, "", 1);
}

static int find_user(struct slice passwd, struct slice key, struct agent_account *account,
		     struct err *err)
{
	bool is_default = same_text(key, slice_of_str(AGENT_DEFAULT_USER));
	struct slice name = key, home = slice_of_str("/");
	struct row row;

	/* In an image whose uid 1000 has another name, that account is the default user. */
	if (find_row(passwd, key, &row) ||
	    (is_default && find_row(passwd, slice_of_str(DEFAULT_UID_TEXT), &row))) {
		name = row.column[NAME];
		home = row.column[HOME].len ? row.column[HOME] : home;
		account->uid = row.id;
	} else if (is_default || same_text(key, slice_of_str("root"))) {
		account->uid = is_default ? AGENT_DEFAULT_UID : 0;
		row.column[PRIMARY_GROUP].len = 0;
	} else if (parse_id(key, &account->uid)) {
		row.column[PRIMARY_GROUP].len = 0;
	} else {
		return err_set(err, EINVAL, "the sandbox has no user '%.*s'", (int)key.len,
			       key.data);
	}
	if (!parse_id(row.column[PRIMARY_GROUP], &account->gid))
		account->gid = account->uid;
	set_text(&account->name, name);
	set_text(&account->home, home);
	return 0;
}

static int find_groups(struct slice table, struct slice key, struct agent_account *account,
		       struct err *err)
{
	struct slice name = {account->name.data, account->name.len - 1};
	struct row row;

	if (key.len && find_row(table, key, &row))
		account->gid = row.id;
	else if (key.len && !parse_id(key, &account->gid))
		return err_set(err, EINVAL, "the sandbox has no group '%.*s'", (int)key.len,
			       key.data);
	buf_append(&account->groups, &account->gid, sizeof(gid_t));
	while (next_row(&table, &row))
		while (row.column[MEMBERS].len && row.id != account->gid)
			if (same_text(cut(&row.column[MEMBERS], ','), name))
				buf_append(&account->groups, &row.id, sizeof(gid_t));
	return account->groups.failed ? err_sys(err, ENOMEM, "cannot look up the groups") : 0;
}

int agent_account_find(const char *etc, const char *spec, struct agent_account *account,
		       struct err *err)
{
	SCOPED_BUF passwd = {0};
	SCOPED_BUF group = {0};
	struct slice group_key = slice_of_str(spec ? spec : AGENT_DEFAULT_USER);
	struct slice user_key = cut(&group_key, ':');

	*account = (struct agent_account){.found_ns = clock_ns(CLOCK_REALTIME_COARSE)};

	int rc = read_table(etc, "passwd", &passwd, &account->passwd_seen, err);

	if (!rc)
		rc = read_table(etc, "group", &group, &account->group_seen, err);
	if (!rc)
		rc = find_user(buf_slice(&passwd), user_key, account, err);
	if (!rc && (account->name.failed || account->home.failed))
		rc = err_sys(err, ENOMEM, "cannot look up the user");
	return rc ? rc : find_groups(buf_slice(&group), group_key, account, err);
}

void agent_account_free(struct agent_account *account)
{
	buf_free(&account->name);
	buf_free(&account->home);
	buf_free(&account->groups);
}

int agent_names_read(const char *etc, struct agent_names *names, struct err *err)
{
	struct stat seen;
	int rc = read_table(etc, "passwd", &names->passwd, &seen, err);

	return rc ? rc : read_table(etc, "group", &names->group, &seen, err);
}

void agent_names_free(struct agent_names *names)
{
	buf_free(&names->passwd);
	buf_free(&names->group);
}

struct slice agent_name_of(const struct buf *table, uint32_t id)
{
	struct slice rest = buf_slice(table);
	struct row row;

	while (next_row(&rest, &row))
		if (row.id == id)
			return row.column[NAME];
	return slice_of_str("");
}

static bool table_is_unchanged(const char *etc, const char *name, const struct stat *seen)
{
	struct stat now;

	stat_table(etc, name, &now);
	return now.st_dev == seen->st_dev && now.st_ino == seen->st_ino &&
	       now.st_size == seen->st_size && now.st_ctim.tv_sec == seen->st_ctim.tv_sec &&
	       now.st_ctim.tv_nsec == seen->st_ctim.tv_nsec;
}

bool agent_account_is_current(const char *etc, const struct agent_account *account)
{
	return table_is_unchanged(etc, "passwd", &account->passwd_seen) &&
	       table_is_unchanged(etc, "group", &account->group_seen);
}

static uint64_t changed_ns(const struct stat *seen)
{
	return (uint64_t)seen->st_ctim.tv_sec * NS_PER_S + (uint64_t)seen->st_ctim.tv_nsec;
}

bool agent_account_is_settled(const struct agent_account *account)
{
	return changed_ns(&account->passwd_seen) < account->found_ns &&
	       changed_ns(&account->group_seen) < account->found_ns;
}

int agent_account_assume(const struct agent_account *account, struct err *err)
{
	int rc = setgroups(account->groups.len / sizeof(gid_t), (gid_t *)account->groups.data);

	/* An agent that is not root can still serve its own user. */
	if (rc && errno == EPERM && geteuid() == account->uid)
		return 0;
	if (rc || setgid(account->gid) || setuid(account->uid))
		return err_sys(err, errno, "cannot become the user %s", account->name.data);
	return 0;
}

void agent_account_go_home(const struct agent_account *account)
{
	const char *places[] = {(const char *)account->home.data, "/"};

	for (size_t i = 0; i < ARRAY_LEN(places) && chdir(places[i]); i++)
		continue;
}

/* Appends `line`, unless the table has the name or the number. Returns whether it did. */
static int add_row(const char *etc, const char *file, const char *name, const char *id,
		   const char *line, struct err *err)
{
	SCOPED_BUF table = {0};
	SCOPED_BUF addition = {0};
	char path[PATH_MAX];
	struct stat seen;
	struct row row;
	int rc = read_table(etc, file, &table, &seen, err);

	if (rc || find_row(buf_slice(&table), slice_of_str(name), &row) ||
	    (id && find_row(buf_slice(&table), slice_of_str(id), &row)))
		return rc;
	buf_printf(&addition, "%s%s\n", table.len && table.data[table.len - 1] != '\n' ? "\n" : "",
		   line);
	rc = agent_path_join(path, etc, file);

	SCOPED_FD fd = rc ? -1 : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);

	rc = fd < 0 ? -errno : fd_write_all(fd, addition.data, addition.len);
	return rc ? err_sys(err, rc, "cannot add %s to %s/%s", name, etc, file) : 1;
}

static bool exists(const char *dir, const char *name)
{
	char path[PATH_MAX];

	return !agent_path_join(path, dir, name) && !access(path, F_OK);
}

static int add_default_user(const char *root, const char *etc, struct err *err)
{
	char line[64];

	snprintf(line, sizeof(line), "user:x:1000:1000::/home/user:/bin/%s",
		 exists(root, "bin/bash") ? "bash" : "sh");

	int rc = add_row(etc, "passwd", AGENT_DEFAULT_USER, DEFAULT_UID_TEXT, line, err);

	if (rc <= 0)
		return rc;
	agent_sudo_link(etc);
	rc = add_row(etc, "group", AGENT_DEFAULT_USER, DEFAULT_UID_TEXT, "user:x:1000:", err);
	/* su and sudo refuse an account that the shadow file lacks. */
	if (rc >= 0 && exists(etc, "shadow"))
		rc = add_row(etc, "shadow", AGENT_DEFAULT_USER, NULL, "user:*:1::::::", err);
	return rc;
}

static int make_home(const char *root, const char *etc, const char *user, mode_t mode,
		     struct err *err)
{
	struct agent_account account;
	char home[PATH_MAX];
	int rc = agent_account_find(etc, user, &account, err);

	/* Commands start in / when there is no home, so an odd image is no reason to stop. */
	if (!rc && !agent_path_join(home, root, (const char *)account.home.data) &&
	    !agent_make_parents(home, AGENT_OWNER_UNCHANGED))
		agent_make_directory(home, mode, (struct agent_owner){account.uid, account.gid});
	agent_account_free(&account);
	return rc;
}

int agent_accounts_prepare(const char *root, struct err *err)
{
	char etc[PATH_MAX];
	int rc = agent_path_join(etc, root, "etc");

	if (rc || (mkdir(etc, 0755) && errno != EEXIST))
		return err_sys(err, rc ? rc : errno, "cannot make /etc");
	rc = add_row(etc, "passwd", "root", "0", "root:x:0:0:root:/root:/bin/sh", err);
	if (rc >= 0)
		rc = add_row(etc, "group", "root", "0", "root:x:0:", err);
	if (rc >= 0)
		rc = add_default_user(root, etc, err);
	if (rc >= 0)
		rc = make_home(root, etc, "root", 0700, err);
	return rc < 0 ? rc : make_home(root, etc, NULL, 0755, err);
}
