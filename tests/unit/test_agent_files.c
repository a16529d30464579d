/* File requests, copies and scans, against a real agent. */
#include <fcntl.h>
#include <unistd.h>

#include "guest/entry.h"
#include "tests/unit/agent_harness.h"
#include "vmm/base/fd.h"
#include "vmm/client/copy.h"
#include "vmm/client/diff.h"

/* With one integer field besides the path, unless `tag` is 0. */
static struct agent_stream request(uint16_t type, const char *path, uint16_t tag, uint64_t value)
{
	struct buf fields = {0};

	put_str(&fields, TAG_PATH, path);
	if (tag)
		put_u64(&fields, tag, value);
	return harness_request(type, &fields);
}

/* Gathers data, and entries as text. Returns 0 or a positive errno. */
static int outcome(struct agent_stream stream, const char *expected)
{
	SCOPED_BUF seen = {0};
	struct agent_entry entry;
	struct frame frame;
	struct err err;
	int rc;

	while (!(rc = agent_stream_next(&stream, &frame, &err)) && frame.type != FRAME_OK) {
		if (frame.type == AGENT_DATA) {
			buf_append(&seen, frame.payload.data, frame.payload.len);
			continue;
		}
		assert_true(agent_entry_get(frame.payload, &entry));
		buf_printf(&seen, "%d %s %s %o%s%s;", (int)entry.depth, entry.name,
			   diff_type_name(entry.type), entry.mode, entry.target ? " " : "",
			   entry.target ? entry.target : "");
	}
	agent_stream_close(&stream);
	harness_assert_text(&seen, expected);
	return -rc;
}

static int write_text(const char *path, uint16_t tag, uint64_t value, const char *text)
{
	struct agent_stream stream = request(AGENT_WRITE, path, tag, value);

	harness_send(&stream, AGENT_DATA, slice_of_str(text));
	harness_send(&stream, AGENT_END, (struct slice){0});
	return outcome(stream, "");
}

static void writes_and_reads(void **state)
{
	(void)state;
	assert_int_equal(write_text("a/b/file", 0, 0, "x"), ENOENT);
	assert_int_equal(write_text("a/b/file", TAG_PARENTS, 1, "0123456789"), 0);
	assert_int_equal(write_text("a/b/file", TAG_OFFSET, 8, "abc"), 0);
	assert_int_equal(write_text("a/b", 0, 0, "x"), EISDIR);
	assert_int_equal(outcome(request(AGENT_READ, "a/b/file", 0, 0), "01234567abc"), 0);
	assert_int_equal(outcome(request(AGENT_READ, "a/b/file", TAG_OFFSET, 7), "7abc"), 0);
	assert_int_equal(outcome(request(AGENT_READ, "a/b/file", TAG_LENGTH, 2), "01"), 0);
	assert_int_equal(outcome(request(AGENT_READ, "a/b/file", TAG_OFFSET, 99), ""), 0);
	assert_int_equal(outcome(request(AGENT_READ, "a", 0, 0), ""), EISDIR);
	assert_int_equal(outcome(request(AGENT_READ, "", 0, 0), ""), ENOENT);
	harness_shell("test $(stat -c %%u home/a/b/file) = %u", harness.uid);
}

static void a_write_keeps_links_and_modes(void **state)
{
	(void)state;
	assert_int_equal(write_text("file", TAG_MODE, 0750, "old"), 0);
	harness_shell("ln -s file home/soft");
	assert_int_equal(write_text("soft", 0, 0, "through"), 0);
	assert_int_equal(outcome(request(AGENT_STAT, "soft", 0, 0), "0 soft symlink 777 file;"), 0);
	assert_int_equal(outcome(request(AGENT_STAT, "soft", TAG_FOLLOW, 1), "0 soft file 750;"),
			 0);
	harness_shell("ln home/file home/hard");
	assert_int_equal(write_text("hard", 0, 0, "both"), 0);
	harness_assert_file("home/file", "both");
	assert_int_equal(write_text("locked", TAG_MODE, 0444, "kept"), 0);
	assert_int_equal(write_text("locked", 0, 0, "lost"), EACCES);
}

static void an_interrupted_write_leaves_nothing(void **state)
{
	static const uint8_t chunk[AGENT_CHUNK_BYTES];

	(void)state;
	assert_int_equal(write_text("old", 0, 0, "whole"), 0);
	for (const char *const *path = ARGV("old", "new"); *path; path++) {
		struct agent_stream stream = request(AGENT_WRITE, *path, 0, 0);

		for (int i = 0; i < 32; i++)
			harness_send(&stream, AGENT_DATA, (struct slice){chunk, sizeof(chunk)});
		agent_stream_close(&stream);
	}
	EVENTUALLY(harness_count_children() == 1);
	assert_int_equal(outcome(request(AGENT_LIST, ".", 0, 0), "1 old file 644;"), 0);
	harness_assert_file("home/old", "whole");
}

static void a_fifo_blocks_only_its_own_request(void **state)
{
	(void)state;
	harness_shell("mkfifo -m 666 home/fifo");

	struct agent_stream abandoned = request(AGENT_READ, "fifo", 0, 0);

	assert_int_equal(outcome(request(AGENT_STAT, "fifo", 0, 0), "0 fifo fifo 666;"), 0);
	agent_stream_close(&abandoned);
	EVENTUALLY(harness_count_children() == 1);

	struct agent_stream reader = request(AGENT_READ, "fifo", 0, 0);

	harness_shell("printf late >home/fifo");
	assert_int_equal(outcome(reader, "late"), 0);
}

static void makes_lists_moves_and_removes(void **state)
{
	struct buf move = {0};

	(void)state;
	assert_int_equal(outcome(request(AGENT_MKDIR, "a/b", 0, 0), ""), ENOENT);
	assert_int_equal(outcome(request(AGENT_MKDIR, "a/b/", TAG_PARENTS, 1), ""), 0);
	assert_int_equal(outcome(request(AGENT_MKDIR, "a/b", TAG_PARENTS, 1), ""), 0);
	assert_int_equal(outcome(request(AGENT_MKDIR, "a/b", 0, 0), ""), EEXIST);
	assert_int_equal(outcome(request(AGENT_MKDIR, "kept", TAG_MODE, 0777), ""), 0);
	harness_shell("touch home/kept/file; ln -s ../kept home/a/link");
	put_str(&move, TAG_PATH, "a");
	put_str(&move, TAG_NEW_PATH, "z");
	assert_int_equal(outcome(harness_request(AGENT_MOVE, &move), ""), 0);
	assert_int_equal(
		outcome(request(AGENT_LIST, ".", 0, 0), "1 kept directory 777;1 z directory 755;"),
		0);
	assert_int_equal(outcome(request(AGENT_REMOVE, "z", 0, 0), ""), ENOTEMPTY);
	assert_int_equal(outcome(request(AGENT_REMOVE, "z/b/..", TAG_RECURSIVE, 1), ""), ENOTEMPTY);
	assert_int_equal(outcome(request(AGENT_REMOVE, "z", TAG_RECURSIVE, 1), ""), 0);
	assert_int_equal(outcome(request(AGENT_REMOVE, "z", TAG_RECURSIVE, 1), ""), ENOENT);
	assert_int_equal(outcome(request(AGENT_LIST, ".", TAG_DEPTH, 9),
				 "1 kept directory 777;2 file file 644;"),
			 0);
}

static int copy_in(const char *host_path, const char *guest_path)
{
	struct err err;

	return -copy_to_guest(&harness.dialer, host_path, guest_path, NULL, &err);
}

static int copy_out(const char *guest_path, const char *host_path)
{
	struct err err;

	return -copy_from_guest(&harness.dialer, guest_path, host_path, NULL, &err);
}

static void a_tree_survives_the_round_trip(void **state)
{
	(void)state;
	harness_shell(
		"mkdir -p tree/sub/empty tree/locked; cd tree; head -c 300000 /dev/urandom >big; "
		"touch empty 'odd \n\377' locked/file; echo x >sub/one; ln sub/one two; "
		"ln sub/one sub/three; ln -s /no/where dangling; ln -s sub link; mkfifo fifo; "
		"chmod 751 big; chmod 555 locked; chmod 1777 sub/empty; "
		"touch -h -d '1969-01-01 00:00:00.25' big link sub");
	assert_int_equal(copy_in("tree", "inside"), 0);
	assert_int_equal(copy_out("inside", "back"), 0);
	harness_shell("show() { (cd $1; find . -printf '%%p %%y %%m %%n %%T@ %%l\\n' | sort); }; "
		      "show tree >a; show back >b; cmp a b; cmp tree/big back/big; "
		      "test -z \"$(find home/inside ! -uid %u)\"",
		      harness.uid);
	assert_int_equal(copy_in("back/sub/.", "inside/sub"), 0);
	harness_shell("test home/inside/sub/one -ef home/inside/sub/three");
}

static void destinations_follow_cp(void **state)
{
	static const struct {
		const char *source, *destination, *made;
		int error;
	} cases[] = {
		{"dir/file", "new", "new", 0},       {"dir/file", "new", "new", 0},
		{"dir/file", "old", "old/file", 0},  {"dir/file", "missing/", NULL, ENOENT},
		{"dir/file", "new/", NULL, ENOTDIR}, {"dir/file", "missing/x", NULL, ENOENT},
		{"dir", "copy", "copy/file", 0},     {"dir", "copy", "copy/dir/file", 0},
		{"dir/", "old/", "old/dir/file", 0}, {"dir/.", "merged", "merged/file", 0},
		{"dir/.", ".", "file", 0},           {"dir", "slash/", "slash/file", 0},
		{"dir", "new", NULL, ENOTDIR},       {"link", "old", "old/link", 0},
		{"absent", "x", NULL, ENOENT},
	};
	char guest[PATH_MAX], host[PATH_MAX];

	(void)state;
	harness_shell("mkdir -p dir home/old out/old; echo x >dir/file; ln -s dir/file link");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		snprintf(guest, sizeof(guest), "../%s", cases[i].source);
		snprintf(host, sizeof(host), "out/%s", cases[i].destination);
		assert_int_equal(copy_in(cases[i].source, cases[i].destination), cases[i].error);
		assert_int_equal(copy_out(guest, host), cases[i].error);
		if (cases[i].made)
			harness_shell("cmp dir/file home/%s; cmp dir/file out/%s", cases[i].made,
				      cases[i].made);
	}
}

static void a_refusal_reaches_a_sender_in_full_flow(void **state)
{
	struct err err;

	(void)state;
	harness_shell("truncate -s 50G huge");
	assert_int_equal(copy_to_guest(&harness.dialer, "huge", "no/such", NULL, &err), -ENOENT);
	harness_assert_contains(err.text, "cannot write no/such");
}

static void copies_ignore_the_users_permissions(void **state)
{
	(void)state;
	if (geteuid())
		skip();
	harness_shell("mkdir -m 700 private; echo secret >file; chmod 4700 file");
	assert_int_equal(write_text("../private/file", 0, 0, "x"), EACCES);
	assert_int_equal(copy_in("file", "../private"), 0);
	harness_shell("test $(stat -c %%u:%%a private/file) = 1000:4700");
	assert_int_equal(copy_out("../private/file", "back"), 0);
	harness_shell("test $(stat -c %%u:%%a back) = 0:700");
}

static void note_change(void *context, enum diff_kind kind, const char *path,
			enum agent_file_type type)
{
	buf_printf(context, "%s %s %s\n", diff_kind_name(kind), diff_type_name(type), path);
}

static struct diff_scan scan(void)
{
	struct diff_scan result;
	struct err err;

	if (diff_scan(&harness.dialer, &result, &err))
		fail_msg("%s", err.text);
	return result;
}

static void diff_lists_changes_in_order(void **state)
{
	SCOPED_BUF changes = {0};

	(void)state;
	harness_shell("cd home; mkdir -p a/deep gone/sub mode swap; ln -s x link; "
		      "touch a/deep/same a/edited a.txt gone/sub/file swap/file");

	struct diff_scan before = scan();

	harness_shell(
		"cd home; echo x >a/edited; touch a/deep/z a-new; rm -r gone swap; touch swap; "
		"chmod 700 mode .; ln -sfn y link");

	struct diff_scan after = scan();

	assert_int_equal(diff_compare(&after, &after, note_change, &changes), 0);
	assert_int_equal(diff_compare(&before, &after, note_change, &changes), 0);
	harness_assert_text(&changes, "changed directory /\n"
				      "added file /a/deep/z\n"
				      "changed file /a/edited\n"
				      "added file /a-new\n"
				      "removed directory /gone\n"
				      "removed directory /gone/sub\n"
				      "removed file /gone/sub/file\n"
				      "changed symlink /link\n"
				      "changed directory /mode\n"
				      "changed file /swap\n"
				      "removed file /swap/file\n");
	diff_scan_free(&before);
	diff_scan_free(&after);
}

static void depth_limits_only_copies(void **state)
{
	const size_t depth = 3000;
	int dir = open("home", O_RDONLY);

	(void)state;
	for (size_t i = 0; i < depth; i++) {
		assert_int_equal(
			mkdirat(dir, "deep", 0755) | mknodat(dir, "last", S_IFREG | 0644, 0), 0);

		int below = openat(dir, "deep", O_RDONLY);

		close(dir);
		dir = below;
	}
	close(dir);

	struct diff_scan all = scan();

	assert_int_equal(all.count, 1 + 2 * depth);
	diff_scan_free(&all);
	assert_int_equal(copy_out("deep", "copy"), ELOOP);
	harness_shell("chown -R %u home", harness.uid);
	assert_int_equal(outcome(request(AGENT_REMOVE, "deep", TAG_RECURSIVE, 1), ""), 0);
	assert_int_equal(outcome(request(AGENT_LIST, ".", 0, 0), "1 last file 644;"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		AGENT_TEST(writes_and_reads),
		AGENT_TEST(a_write_keeps_links_and_modes),
		AGENT_TEST(an_interrupted_write_leaves_nothing),
		AGENT_TEST(a_fifo_blocks_only_its_own_request),
		AGENT_TEST(makes_lists_moves_and_removes),
		AGENT_TEST(a_tree_survives_the_round_trip),
		AGENT_TEST(destinations_follow_cp),
		AGENT_TEST(a_refusal_reaches_a_sender_in_full_flow),
		AGENT_TEST(copies_ignore_the_users_permissions),
		AGENT_TEST(diff_lists_changes_in_order),
		AGENT_TEST(depth_limits_only_copies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
