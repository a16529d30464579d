/* Trees and scans from a guest that cannot be trusted. */
#include <stdlib.h>
#include <unistd.h>

#include "guest/entry.h"
#include "tests/unit/agent_harness.h"
#include "vmm/client/copy.h"
#include "vmm/client/diff.h"

#define TOP                                                                                        \
	{                                                                                          \
		.name = "", .type = FILE_DIRECTORY, .mode = 0755                                   \
	}
#define ENTRY(at, kind, called, ...)                                                               \
	{                                                                                          \
		.depth = (at), .type = (kind), .name = (called), .mode = 0755, __VA_ARGS__         \
	}
#define ENTRIES(...) ((const struct agent_entry[]){__VA_ARGS__, {0}})

static void script_entries(struct scripted_peer *peer, const struct agent_entry *entries)
{
	scripted_peer_init(peer);
	for (; entries->type; entries++) {
		agent_entry_put(&peer->script, entries);
		if (entries->type == FILE_REGULAR && entries->size)
			frame_put(&peer->script, AGENT_DATA, slice_of_str("guest"));
	}
}

/* Copies into out/tree, next to a canary that must stay as it is. Returns a positive errno. */
static int receive_script(struct scripted_peer *peer)
{
	struct err err;

	harness_shell("mkdir -p out canary; echo safe >canary/file; "
		      "ls -lR --full-time canary >before");

	int rc = copy_from_guest(&peer->dialer, "/tree", "out", NULL, &err);

	harness_shell("test \"$(ls -lR --full-time canary)\" = \"$(cat before)\"; "
		      "test -z \"$(ls -A out | grep -vx tree)\"");
	scripted_peer_fini(peer);
	return -rc;
}

static int receive(const struct agent_entry *entries)
{
	struct scripted_peer peer;

	script_entries(&peer, entries);
	frame_put(&peer.script, FRAME_OK, (struct slice){0});
	return receive_script(&peer);
}

static void names_cannot_lead_out(void **state)
{
	char absolute[PATH_MAX], long_name[NAME_MAX + 2] = {0};

	(void)state;
	snprintf(absolute, sizeof(absolute), "%s/canary/file", harness.folder);
	memset(long_name, 'x', NAME_MAX + 1);
	for (const char *const *name =
		     ARGV("..", ".", "", "../../canary/file", absolute, long_name);
	     *name; name++) {
		assert_int_equal(receive(ENTRIES(TOP, ENTRY(1, FILE_REGULAR, *name, .size = 5))),
				 EPROTO);
		assert_int_equal(receive(ENTRIES(TOP, ENTRY(1, FILE_DIRECTORY, *name))), EPROTO);
	}
	assert_int_equal(receive(ENTRIES(ENTRY(0, FILE_DIRECTORY, "../canary"),
					 ENTRY(1, FILE_REGULAR, "file", .size = 5))),
			 0);
	harness_assert_file("out/tree/file", "guest");
}

static void planted_links_are_not_followed(void **state)
{
	const struct agent_entry to_dir = ENTRY(1, FILE_SYMLINK, "x", .target = "../../canary");
	const struct agent_entry to_file =
		ENTRY(1, FILE_SYMLINK, "x", .target = "../../canary/file");
	const struct agent_entry inside = ENTRY(2, FILE_REGULAR, "file", .size = 5);

	(void)state;
	assert_int_equal(receive(ENTRIES(TOP, to_dir, inside)), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, to_dir, ENTRY(1, FILE_DIRECTORY, "x"), inside)),
			 ENOTDIR);
	assert_int_equal(receive(ENTRIES(TOP, to_file, ENTRY(1, FILE_FIFO, "x"))), 0);
	assert_int_equal(receive(ENTRIES(TOP, to_file, ENTRY(1, FILE_REGULAR, "x", .size = 5))), 0);
	harness_assert_file("out/tree/x", "guest");
}

static void existing_links_are_not_followed(void **state)
{
	(void)state;
	harness_shell("mkdir out canary; ln -s ../canary out/tree");
	assert_int_equal(receive(ENTRIES(TOP, ENTRY(1, FILE_REGULAR, "file", .size = 5))), ENOTDIR);
	harness_shell("ln -sfn ../canary/file out/tree");
	assert_int_equal(receive(ENTRIES(ENTRY(0, FILE_REGULAR, "", .size = 5))), 0);
	harness_assert_file("out/tree", "guest");
}

static void hard_links_stay_within_the_tree(void **state)
{
	const struct agent_entry first = ENTRY(1, FILE_REGULAR, "a", .link = 1);
	const struct agent_entry second = ENTRY(1, FILE_HARD_LINK, "b", .link = 1);
	const struct agent_entry swap = ENTRY(1, FILE_SYMLINK, "a", .target = "../../canary/file");

	(void)state;
	assert_int_equal(receive(ENTRIES(TOP, second)), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, first, ENTRY(1, FILE_HARD_LINK, "b"))), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, ENTRY(1, FILE_REGULAR, "a", .link = 7))), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, first, swap, second)), 0);
	harness_shell("test -L out/tree/b");
}

static void makes_no_devices_and_no_set_id_files(void **state)
{
	const struct agent_entry file = {
		.depth = 1, .type = FILE_REGULAR, .name = "f", .mode = 06755};
	const struct agent_entry dir = {
		.depth = 1, .type = FILE_DIRECTORY, .name = "d", .mode = 03755};

	(void)state;
	assert_int_equal(receive(ENTRIES(ENTRY(0, FILE_SYMLINK, "", .target = "/"))), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, ENTRY(1, FILE_CHARACTER_DEVICE, "null"))), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, ENTRY(1, FILE_BLOCK_DEVICE, "disk"))), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, dir, file)), 0);
	harness_shell("cd out/tree; test \"$(stat -c %%a * | xargs)\" = '1755 755'");
}

static void the_shape_is_checked(void **state)
{
	struct agent_entry chain[AGENT_TREE_MAX_DEPTH + 3] = {TOP};
	char name[101] = {0};

	(void)state;
	assert_int_equal(receive((struct agent_entry[]){{0}}), EPROTO);
	assert_int_equal(receive(ENTRIES(ENTRY(1, FILE_REGULAR, "early"))), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, TOP)), EPROTO);
	assert_int_equal(receive(ENTRIES(TOP, ENTRY(UINT64_MAX, FILE_REGULAR, "far"))), EPROTO);
	for (size_t depth = 1; depth <= AGENT_TREE_MAX_DEPTH; depth++)
		chain[depth] = (struct agent_entry)ENTRY(depth, FILE_DIRECTORY, name);
	name[0] = 'd';
	assert_int_equal(receive(chain), 0);
	chain[AGENT_TREE_MAX_DEPTH + 1] =
		(struct agent_entry)ENTRY(AGENT_TREE_MAX_DEPTH + 1, FILE_DIRECTORY, name);
	assert_int_equal(receive(chain), EPROTO);
	memset(name, 'd', sizeof(name) - 1);
	assert_int_equal(receive(chain), ENAMETOOLONG);
}

static void a_cut_stream_leaves_no_half_file(void **state)
{
	const struct agent_entry *entries = ENTRIES(TOP, ENTRY(1, FILE_REGULAR, "half", .size = 5));
	struct scripted_peer peer;

	(void)state;
	script_entries(&peer, entries);
	assert_int_equal(receive_script(&peer), EPIPE);
	script_entries(&peer, entries);
	peer.stays = true;
	setenv("VMM_DEADLINE_SCALE", "0.001", 1);
	assert_int_equal(receive_script(&peer), ETIMEDOUT);
	unsetenv("VMM_DEADLINE_SCALE");
	harness_shell("rmdir out/tree");
}

static int scan(const struct agent_entry *entries)
{
	struct scripted_peer peer;
	struct diff_scan result;
	struct err err;

	script_entries(&peer, entries);
	frame_put(&peer.script, FRAME_OK, (struct slice){0});

	int rc = diff_scan(&peer.dialer, &result, &err);

	diff_scan_free(&result);
	scripted_peer_fini(&peer);
	return -rc;
}

static void a_scan_must_be_in_order(void **state)
{
	const struct agent_entry a = ENTRY(1, FILE_REGULAR, "a"), b = ENTRY(1, FILE_DIRECTORY, "b");
	const struct agent_entry below = ENTRY(2, FILE_SOCKET, "a");

	(void)state;
	assert_int_equal(scan(ENTRIES(TOP, a, b, below)), 0);
	assert_int_equal(scan((struct agent_entry[]){{0}}), EPROTO);
	assert_int_equal(scan(ENTRIES(a)), EPROTO);
	assert_int_equal(scan(ENTRIES(TOP, TOP)), EPROTO);
	assert_int_equal(scan(ENTRIES(TOP, b, a)), EPROTO);
	assert_int_equal(scan(ENTRIES(TOP, a, a)), EPROTO);
	assert_int_equal(scan(ENTRIES(TOP, a, below)), EPROTO);
	assert_int_equal(scan(ENTRIES(TOP, below)), EPROTO);
	assert_int_equal(scan(ENTRIES(TOP, ENTRY(1, FILE_REGULAR, "a/b"))), EPROTO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FOLDER_TEST(names_cannot_lead_out),
		FOLDER_TEST(planted_links_are_not_followed),
		FOLDER_TEST(existing_links_are_not_followed),
		FOLDER_TEST(hard_links_stay_within_the_tree),
		FOLDER_TEST(makes_no_devices_and_no_set_id_files),
		FOLDER_TEST(the_shape_is_checked),
		FOLDER_TEST(a_cut_stream_leaves_no_half_file),
		cmocka_unit_test(a_scan_must_be_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
