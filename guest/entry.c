#include "guest/entry.h"

#include <unistd.h>

#include "guest/path.h"

enum agent_file_type agent_file_type_of(mode_t mode)
{
	switch (mode & S_IFMT) {
	case S_IFDIR:
		return FILE_DIRECTORY;
	case S_IFLNK:
		return FILE_SYMLINK;
	case S_IFIFO:
		return FILE_FIFO;
	case S_IFSOCK:
		return FILE_SOCKET;
	case S_IFCHR:
		return FILE_CHARACTER_DEVICE;
	case S_IFBLK:
		return FILE_BLOCK_DEVICE;
	default:
		return FILE_REGULAR;
	}
}

static int64_t to_ns(struct timespec time)
{
	int64_t ns;

	if (__builtin_mul_overflow(time.tv_sec, (int64_t)NS_PER_S, &ns) ||
	    __builtin_add_overflow(ns, time.tv_nsec, &ns))
		return time.tv_sec < 0 ? INT64_MIN : INT64_MAX;
	return ns;
}

struct timespec agent_entry_mtime(const struct agent_entry *entry)
{
	int64_t seconds = entry->mtime_ns / (int64_t)NS_PER_S;
	int64_t rest = entry->mtime_ns % (int64_t)NS_PER_S;

	return rest < 0 ? (struct timespec){seconds - 1, rest + (int64_t)NS_PER_S}
			: (struct timespec){seconds, rest};
}

int agent_entry_describe(int dir, const char *path, const struct stat *file,
			 struct agent_entry *entry, char target[static PATH_MAX])
{
	*entry = (struct agent_entry){
		.name = path,
		.type = agent_file_type_of(file->st_mode),
		.mode = file->st_mode & 07777,
		.uid = file->st_uid,
		.gid = file->st_gid,
		.size = (uint64_t)file->st_size,
		.inode = file->st_ino,
		.mtime_ns = to_ns(file->st_mtim),
		.ctime_ns = to_ns(file->st_ctim),
	};
	if (entry->type != FILE_SYMLINK)
		return 0;

	ssize_t len = readlinkat(dir, path, target, PATH_MAX - 1);

	if (len < 0)
		return -errno;
	target[len] = '\0';
	entry->target = target;
	return 0;
}

void agent_entry_put_fields(struct buf *out, const struct agent_entry *entry)
{
	const uint64_t numbers[][2] = {
		{TAG_TYPE, entry->type},
		{TAG_DEPTH, entry->depth},
		{TAG_MODE, entry->mode},
		{TAG_UID, entry->uid},
		{TAG_GID, entry->gid},
		{TAG_SIZE, entry->size},
		{TAG_INODE, entry->inode},
		{TAG_MTIME_NS, (uint64_t)entry->mtime_ns},
		{TAG_CTIME_NS, (uint64_t)entry->ctime_ns},
		{TAG_LINK, entry->link},
	};

	put_str(out, TAG_NAME, entry->name);
	put_str(out, TAG_TARGET, entry->target);
	for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
		if (numbers[i][1])
			put_u64(out, (uint16_t)numbers[i][0], numbers[i][1]);
}

void agent_entry_put(struct buf *out, const struct agent_entry *entry)
{
	size_t begun = frame_begin(out, AGENT_ENTRY);

	agent_entry_put_fields(out, entry);
	frame_end(out, begun);
}

static uint32_t get_small(struct fields *in, uint16_t tag, uint32_t max)
{
	return has_field(in, tag) ? (uint32_t)get_u64_max(in, tag, max) : 0;
}

bool agent_entry_get(struct slice payload, struct agent_entry *entry)
{
	struct fields in = fields_of(payload);

	entry->name = get_str_or(&in, TAG_NAME, "");
	entry->type = (enum agent_file_type)get_small(&in, TAG_TYPE, FILE_HARD_LINK);
	entry->target = entry->type == FILE_SYMLINK ? get_str(&in, TAG_TARGET) : NULL;
	entry->mode = get_small(&in, TAG_MODE, 07777);
	entry->uid = get_small(&in, TAG_UID, UINT32_MAX);
	entry->gid = get_small(&in, TAG_GID, UINT32_MAX);
	entry->depth = get_u64_or(&in, TAG_DEPTH, 0);
	entry->size = get_u64_or(&in, TAG_SIZE, 0);
	entry->inode = get_u64_or(&in, TAG_INODE, 0);
	entry->link = get_u64_or(&in, TAG_LINK, 0);
	entry->mtime_ns = (int64_t)get_u64_or(&in, TAG_MTIME_NS, 0);
	entry->ctime_ns = (int64_t)get_u64_or(&in, TAG_CTIME_NS, 0);
	return !in.bad && entry->type && (!entry->depth || agent_name_is_plain(entry->name)) &&
	       (!entry->target || strlen(entry->target) < PATH_MAX);
}
