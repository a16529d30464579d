/* pool, pool ls and pool rm. */
#include <limits.h>
#include <stdio.h>

#include "vmm/cli/cli.h"
#include "vmm/client/pool.h"

static int set(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct pool_plan plan = {arguments->sandbox, arguments->min, arguments->max,
				 arguments->foreground};

	plan.options.from = arguments->operands.word[0];
	if (plan.min == NOT_GIVEN)
		plan.min = 1;
	if (plan.max == NOT_GIVEN)
		plan.max = max_u64(plan.min, 1);
	if (plan.min > plan.max)
		return err_set(err, EINVAL, "--min may not be more than --max");
	if (plan.max > POOL_MOST_SANDBOXES)
		return err_set(err, EINVAL, "a pool may have at most %d sandboxes",
			       POOL_MOST_SANDBOXES);
	return pool_set(client, &plan, err);
}

static uint64_t number(json_t *status, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(status, key));
}

static struct short_text cell(json_t *status, const char *key)
{
	struct short_text cell;

	snprintf(cell.text, sizeof(cell.text), "%llu", (unsigned long long)number(status, key));
	return cell;
}

static const char *text(json_t *status, const char *key)
{
	const char *value = json_string_value(json_object_get(status, key));

	return value ? value : "";
}

/* The options that chose its machine, each after a space. */
static void spell_machine(json_t *status, struct buf *out)
{
	const char *mechanism;
	json_t *enforced, *attached;
	size_t index;

	buf_printf(out, " %s", text(status, "from"));
	if (number(status, "cpus"))
		buf_printf(out, " --cpus %s", cell(status, "cpus").text);
	if (number(status, "memory_bytes"))
		buf_printf(out, " --mem %s", format_size(number(status, "memory_bytes")).text);
	if (number(status, "disk_bytes"))
		buf_printf(out, " --disk %s", format_size(number(status, "disk_bytes")).text);
	if (text(status, "kernel")[0])
		buf_printf(out, " --kernel %s", text(status, "kernel"));
	if (text(status, "cpu_baseline")[0])
		buf_printf(out, " --cpu-baseline %s", text(status, "cpu_baseline"));
	if (json_is_true(json_object_get(status, "read_only")))
		buf_printf(out, " --read-only");
	json_array_foreach (json_object_get(status, "attach"), index, attached)
		buf_printf(out, " --attach %s:%s", text(attached, "image"), text(attached, "path"));
	json_object_foreach (json_object_get(status, "jail"), mechanism, enforced) {
		if (json_is_false(enforced))
			buf_printf(out, " --waive %s", mechanism);
	}
}

static int list(struct client *client, const struct arguments *arguments, struct err *err)
{
	json_t *array = json_array();
	int rc = pool_list(client, array, err);
	struct buf table = {0};

	TABLE_ROW(&table, "FROM", "READY", "TARGET", "MIN", "MAX", "CLAIMS", "MISSES", "ERROR");
	for (size_t i = 0; i < json_array_size(array); i++) {
		json_t *status = json_array_get(array, i);
		SCOPED_BUF machine = {0};

		spell_machine(status, &machine);
		TABLE_ROW(&table, machine.failed ? "" : (char *)machine.data + 1,
			  cell(status, "ready").text, cell(status, "target").text,
			  cell(status, "min").text, cell(status, "max").text,
			  cell(status, "claims").text, cell(status, "misses").text,
			  text(status, "error"));
	}
	return print_listing(arguments, rc, array, &table, err);
}

static int remove_one(struct client *client, const char *from, struct err *err)
{
	int count = store_check_name("image", from, err) ? 0 : pool_end(client, from, err);

	if (!count)
		return err_set(err, ENOENT, "there is no pool of %.210s (vmm pool ls lists them)",
			       from);
	return count < 0 ? count : 0;
}

static int remove_pools(struct client *client, const struct arguments *arguments, struct err *err)
{
	(void)err;
	return for_each_operand(client, arguments, remove_one);
}

const struct command command_pool = {
	.name = "pool",
	.operands = "FROM",
	.summary = "Keep sandboxes ready, for run and create to take",
	.details =
		"It returns once --min are ready, and leaves a manager in the background. Run it\n"
		"again to change the sizes. See also: vmm pool ls, vmm pool rm.",
	.example = "vmm pool python --min 2 --max 16",
	.options = OPTIONS_MACHINE | OPTIONS_POOL,
	.min_operands = 1,
	.max_operands = 1,
	.run = set,
};

const struct command command_pool_ls = {
	.name = "pool ls",
	.operands = "",
	.summary = "List pools",
	.example = "vmm pool ls --json",
	.options = OPTIONS_JSON,
	.run = list,
};

const struct command command_pool_rm = {
	.name = "pool rm",
	.operands = "FROM...",
	.summary = "End the pools of images or snapshots",
	.details = "Sandboxes that were taken from them run on.",
	.example = "vmm pool rm python",
	.min_operands = 1,
	.max_operands = UINT_MAX,
	.run = remove_pools,
};
