#include "tools/image/xattrs.h"

#include <archive.h>
#include <grp.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <stdlib.h>

#define ACCESS_ACL_NAME "system.posix_acl_access"
#define DEFAULT_ACL_NAME "system.posix_acl_default"

/* An ACL as setxattr takes it, with room for as much as one block can store. */
struct acl_value {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry rules[BLOCK_BYTES / sizeof(struct posix_acl_xattr_entry)];
};

/* One line of an ACL, as libarchive gives it. Its permission bits are the same as Linux's. */
struct acl_rule {
	int type, permissions, tag, id;
	const char *name;
};

static bool next_rule(struct archive_entry *entry, int type, struct acl_rule *rule)
{
	return archive_entry_acl_next(entry, type, &rule->type, &rule->permissions, &rule->tag,
				      &rule->id, &rule->name) == ARCHIVE_OK;
}

mode_t xattrs_entry_mode(struct archive_entry *entry)
{
	mode_t mode = archive_entry_mode(entry);
	struct acl_rule rule;

	archive_entry_acl_reset(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS);
	while (next_rule(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, &rule))
		if (rule.tag == ARCHIVE_ENTRY_ACL_MASK)
			mode = (mode & ~S_IRWXG) | (mode_t)(rule.permissions & 7) << 3;
	return mode;
}

static uint16_t linux_tag(int tag)
{
	switch (tag) {
	case ARCHIVE_ENTRY_ACL_USER_OBJ:
		return ACL_USER_OBJ;
	case ARCHIVE_ENTRY_ACL_USER:
		return ACL_USER;
	case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
		return ACL_GROUP_OBJ;
	case ARCHIVE_ENTRY_ACL_GROUP:
		return ACL_GROUP;
	case ARCHIVE_ENTRY_ACL_MASK:
		return ACL_MASK;
	default:
		return ACL_OTHER;
	}
}

/* GNU tar records only the names that its host gave, so they are looked up as `tar x` would. */
static int find_missing_id(struct acl_rule *rule, struct err *err)
{
	bool is_user = rule->tag == ARCHIVE_ENTRY_ACL_USER;
	const char *name = rule->name ?: "";

	if (rule->id != ACL_UNDEFINED_ID || (!is_user && rule->tag != ARCHIVE_ENTRY_ACL_GROUP))
		return 0;

	const struct passwd *user = is_user ? getpwnam(name) : NULL;
	const struct group *group = is_user ? NULL : getgrnam(name);
	if (!user && !group)
		return err_set(err, EINVAL,
			       "its ACL names '%.64s', which has no id here (make the tar with "
			       "--xattrs, which keeps the ids)",
			       name);
	rule->id = (int)(user ? user->pw_uid : group->gr_gid);
	return 0;
}

static uint64_t rule_rank(const struct posix_acl_xattr_entry *rule)
{
	return (uint64_t)le16toh(rule->e_tag) << 32 | le32toh(rule->e_id);
}

static int compare_rules(const void *a, const void *b)
{
	return (rule_rank(a) > rule_rank(b)) - (rule_rank(a) < rule_rank(b));
}

static bool has_xattr(struct archive_entry *entry, const char *wanted)
{
	const char *name;
	const void *value;
	size_t len;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK)
		if (strcmp(name, wanted) == 0)
			return true;
	return false;
}

/* Adds an ACL to the entry's attributes, unless the source gave it in that form too. */
static int acl_to_xattr(struct archive_entry *entry, int type, const char *name, struct err *err)
{
	if (archive_entry_acl_reset(entry, type) == 0 || has_xattr(entry, name))
		return 0;

	struct acl_value value = {.header.a_version = htole32(POSIX_ACL_XATTR_VERSION)};
	struct acl_rule rule;
	size_t count = 0;

	while (next_rule(entry, type, &rule)) {
		int rc = find_missing_id(&rule, err);

		if (rc < 0)
			return rc;
		if (count == ARRAY_LEN(value.rules))
			return volume_result(EXT2_ET_EA_NO_SPACE, err);
		value.rules[count++] = (struct posix_acl_xattr_entry){
			.e_tag = htole16(linux_tag(rule.tag)),
			.e_perm = htole16(rule.permissions & 7),
			.e_id = htole32((uint32_t)rule.id),
		};
	}
	/* Linux checks the rules in the order that they are stored. */
	qsort(value.rules, count, sizeof(value.rules[0]), compare_rules);
	archive_entry_xattr_add_entry(entry, name, &value,
				      sizeof(value.header) + count * sizeof(value.rules[0]));
	return 0;
}

static bool is_acl(const char *name)
{
	return strcmp(name, ACCESS_ACL_NAME) == 0 || strcmp(name, DEFAULT_ACL_NAME) == 0;
}

/* A guest could not read any other, such as the com.apple.* that macOS adds. */
static bool is_linux_xattr(const char *name)
{
	static const char *const namespaces[] = {"user.", "trusted.", "security."};

	for (size_t i = 0; i < ARRAY_LEN(namespaces); i++)
		if (strncmp(name, namespaces[i], strlen(namespaces[i])) == 0)
			return name[strlen(namespaces[i])] != '\0';
	return is_acl(name);
}

static int set_xattr(struct ext2_xattr_handle *handle, const char *name, const void *value,
		     size_t len, struct err *err)
{
	if (!is_linux_xattr(name))
		return 0;
	if (strlen(name) > XATTR_NAME_MAX)
		return err_set(err, ENAMETOOLONG,
			       "the name of an extended attribute exceeds the limit of %d bytes",
			       XATTR_NAME_MAX);

	errcode_t code = ext2fs_xattr_set(handle, name, value, len);
	if (is_acl(name) && (code == EINVAL || len < sizeof(struct posix_acl_xattr_header)))
		return err_set(err, EINVAL, "its ACL is malformed");
	return volume_result(code, err);
}

int xattrs_copy(struct volume *volume, ext2_ino_t ino, struct archive_entry *entry, struct err *err)
{
	struct ext2_xattr_handle *handle;
	const char *name;
	const void *value;
	size_t len;
	int rc = acl_to_xattr(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, ACCESS_ACL_NAME, err);

	if (rc == 0)
		rc = acl_to_xattr(entry, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, DEFAULT_ACL_NAME, err);
	if (rc < 0 || archive_entry_xattr_reset(entry) == 0)
		return rc;

	rc = volume_result(ext2fs_xattrs_open(volume->fs, ino, &handle), err);
	if (rc < 0)
		return rc;
	while (rc == 0 && archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK)
		rc = set_xattr(handle, name, value, len, err);
	ext2fs_xattrs_close(&handle);
	return rc;
}
