/* The cost of a byte through the disk and through vsock, for any VMM that runs our agent. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/bench/bench.h"
#include "tools/bench/guest/disk.h"
#include "vmm/client/call.h"

#define RUN_SHARE 4

static struct result *begin(struct bench *bench, const char *subject, const char *variant,
			    uint64_t bytes)
{
	struct result *result = result_begin(bench, "%s", variant);

	result->subject = subject;
	result->transfer_bytes = bytes;
	return result;
}

static int add_disk_figures(struct bench *bench, const char *subject, char *figures, uint64_t bytes,
			    struct err *err)
{
	struct result *results[ARRAY_LEN(disk_passes)];
	double first = (double)strtoull(figures, &figures, 10);

	for (size_t i = 0; i < ARRAY_LEN(results); i++)
		results[i] = begin(bench, subject, disk_passes[i].name,
				   disk_pass_requests(&disk_passes[i], bytes) *
					   disk_passes[i].block_bytes);
	for (uint64_t i = 0; i < fewer_runs(bench, RUN_SHARE) * ARRAY_LEN(results); i++) {
		const struct disk_pass *pass = &disk_passes[i % ARRAY_LEN(results)];
		struct result *result = results[i % ARRAY_LEN(results)];
		double ns = (double)strtoull(figures, &figures, 10);

		if (ns == 0)
			return err_set(err, EPROTO, "the guest's figures for the disk are missing");
		result_add_as(result, "a byte", UNIT_CLOCK_PER_BYTE,
			      ns / (double)result->transfer_bytes);
		result_add_as(result, "a request", UNIT_CLOCK_PER_OPERATION,
			      ns / (double)disk_pass_requests(pass, bytes));
	}
	result_add_as(results[0], "a byte, in a new file", UNIT_CLOCK_PER_BYTE,
		      first / (double)bytes);
	return 0;
}

int throughput_disk(struct bench *bench, const char *subject, const struct dialer *dialer,
		    struct err *err)
{
	uint64_t bytes = round_up(bench->throughput_bytes, LARGE_BLOCK);
	char size[32], runs[32];
	const char *const argv[] = {GUEST_PROGRAM, "disk", "/tmp/vmm-bench-data", size, runs, NULL};
	SCOPED_BUF figures = {0};
	int rc = guest_install(dialer, err);

	snprintf(size, sizeof(size), "%" PRIu64, bytes);
	snprintf(runs, sizeof(runs), "%" PRIu64, fewer_runs(bench, RUN_SHARE));
	if (rc || (rc = guest_exec(dialer, argv, &figures, err)))
		return rc;
	if (figures.failed)
		return err_sys(err, ENOMEM, "cannot read the guest's figures");
	return add_disk_figures(bench, subject, (char *)figures.data, bytes, err);
}

static int receive_from_guest(const struct dialer *dialer, uint64_t bytes, struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct frame frame;

	put_str(&fields, TAG_PATH, "/dev/zero");
	put_u64(&fields, TAG_LENGTH, bytes);

	int rc = agent_call(dialer, AGENT_READ, &fields, &stream, err);

	if (rc || (rc = agent_stream_flush(&stream, err)))
		return rc;
	while (!(rc = agent_stream_next(&stream, &frame, err)) && frame.type == AGENT_DATA)
		bytes -= frame.payload.len;
	return rc || (frame.type == FRAME_OK && !bytes) ? rc : agent_stream_garbled(err);
}

static int send_to_guest(const struct dialer *dialer, uint64_t bytes, struct err *err)
{
	static const uint8_t zeros[AGENT_CHUNK_BYTES];
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct frame frame;

	put_str(&fields, TAG_PATH, "/dev/null");

	int rc = agent_call(dialer, AGENT_WRITE, &fields, &stream, err);

	if (rc || (rc = agent_stream_flush(&stream, err)))
		return rc;
	frame_put(&stream.out, AGENT_DATA, (struct slice){zeros, sizeof(zeros)});
	/* One frame is sent again and again, so that building frames is not measured. */
	for (size_t whole = stream.out.len; !rc && bytes; bytes -= sizeof(zeros)) {
		stream.out.len = whole;
		rc = agent_stream_flush(&stream, err);
	}
	frame_put(&stream.out, AGENT_END, (struct slice){0});
	return rc ? rc : agent_stream_expect_ok(&stream, &frame, err);
}

int throughput_vsock(struct bench *bench, const char *subject, const struct dialer *dialer,
		     struct err *err)
{
	static const struct {
		const char *name;
		int (*move)(const struct dialer *dialer, uint64_t bytes, struct err *err);
	} ways[] = {{"guest to host", receive_from_guest}, {"host to guest", send_to_guest}};
	uint64_t bytes = round_up(bench->throughput_bytes, AGENT_CHUNK_BYTES);
	int rc = 0;

	for (size_t i = 0; !rc && i < ARRAY_LEN(ways); i++) {
		struct result *result = begin(bench, subject, ways[i].name, bytes);

		rc = ways[i].move(dialer, bytes, err); /* pays for touching fresh memory */
		for (uint64_t run = 0; !rc && run < fewer_runs(bench, RUN_SHARE); run++) {
			uint64_t began = monotonic_ns();

			rc = ways[i].move(dialer, bytes, err);
			result_add_as(result, "a byte", UNIT_CLOCK_PER_BYTE,
				      (double)(monotonic_ns() - began) / (double)bytes);
		}
	}
	return rc;
}
