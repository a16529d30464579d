#include "tools/serve/samples.h"

#include <stdlib.h>
#include <unistd.h>

#include "tools/serve/thread.h"
#include "vmm/base/deadline.h"
#include "vmm/client/call.h"
#include "vmm/client/limits.h"

#define ANSWER_MS 2000
#define LEAST_INTERVAL_NS NS_PER_S
/* CPU use is the mean since the last sample if that is recent, and otherwise over a short window.
 */
#define RECENT_NS (60 * NS_PER_S)
#define WINDOW_US 100000

struct cpu_reading {
	uint64_t at_ns; /* monotonic, or 0 for none */
	uint64_t used_ms;
};

/* Under the sandbox's record_lock. */
struct sample_history {
	struct cpu_reading cpu; /* at the latest sample */
	uint64_t taken;
	struct sample ring[SAMPLES_KEPT];
};

struct measurement {
	struct hosted *sandbox;
	struct agent_stream stream;
	struct cpu_reading before, after;
	uint64_t disk_size;
	struct sample sample;
};

static struct cpu_reading latest_reading(struct hosted *sandbox)
{
	SCOPED_LOCK(&sandbox->record_lock);

	return sandbox->samples ? sandbox->samples->cpu : (struct cpu_reading){0};
}

/* False unless it runs. */
static bool read_cpu(struct measurement *measurement)
{
	struct sandbox handle = hosted_handle(measurement->sandbox);
	struct sandbox_info info;
	struct usage usage;
	struct err ignored;

	if (sandbox_stats(&handle, &info, &usage, &ignored) || info.state != SANDBOX_IS_RUNNING)
		return false;
	measurement->after = (struct cpu_reading){monotonic_ns(), usage.cpu_ms};
	measurement->disk_size = info.record.disk;
	return true;
}

static bool ask_guest(struct measurement *measurement)
{
	struct sandbox handle = hosted_handle(measurement->sandbox);
	struct dialer dialer = sandbox_dialer(&handle);
	struct err ignored;

	measurement->before = latest_reading(measurement->sandbox);
	return !measurement->sandbox->is_paused &&
	       monotonic_ns() - measurement->before.at_ns >= LEAST_INTERVAL_NS &&
	       read_cpu(measurement) &&
	       !agent_call(&dialer, AGENT_USAGE, &(struct buf){0}, &measurement->stream,
			   &ignored) &&
	       !agent_stream_flush(&measurement->stream, &ignored);
}

static void read_fill(struct fields *in, uint16_t tag, uint64_t most, uint64_t *total,
		      uint64_t *used)
{
	struct fields fill = fields_of(get_bytes(in, tag));

	*total = min_u64(get_u64(&fill, FILL_TOTAL), most);
	*used = min_u64(get_u64(&fill, FILL_USED), *total);
	in->bad |= fill.bad;
}

static int hear_guest(struct measurement *measurement, uint64_t deadline, struct err *err)
{
	struct sample *sample = &measurement->sample;
	struct frame frame;

	measurement->stream.silence_ms =
		1 + (deadline - min_u64(deadline, monotonic_ns())) / NS_PER_MS;

	int rc = agent_stream_next(&measurement->stream, &frame, err);

	if (rc)
		return rc;

	struct fields in = fields_of(frame.payload);

	read_fill(&in, TAG_MEMORY_FILL, measurement->sandbox->memory, &sample->memory_total,
		  &sample->memory_used);
	read_fill(&in, TAG_DISK_FILL, measurement->disk_size, &sample->disk_total,
		  &sample->disk_used);
	sample->memory_cached = min_u64(get_u64(&in, TAG_CACHED_BYTES), sample->memory_total);
	return in.bad || frame.type != FRAME_OK ? agent_stream_garbled(err) : 0;
}

/* A resume starts the count of CPU time anew. */
static bool has_baseline(const struct measurement *measurement)
{
	const struct cpu_reading *before = &measurement->before, *after = &measurement->after;

	return before->at_ns && after->at_ns - before->at_ns < RECENT_NS &&
	       after->used_ms >= before->used_ms;
}

static void record(struct measurement *measurement)
{
	const struct cpu_reading *before = &measurement->before, *after = &measurement->after;
	struct hosted *sandbox = measurement->sandbox;
	double share = (double)((after->used_ms - before->used_ms) * NS_PER_MS) /
		       (double)((after->at_ns - before->at_ns) * sandbox->cpus);
	SCOPED_LOCK(&sandbox->record_lock);

	if (!sandbox->samples && !(sandbox->samples = calloc(1, sizeof(*sandbox->samples))))
		return;

	struct sample_history *history = sandbox->samples;

	/* Another request was quicker. */
	if (history->taken && after->at_ns < history->cpu.at_ns + LEAST_INTERVAL_NS)
		return;
	measurement->sample.time_ns = clock_ns(CLOCK_REALTIME);
	measurement->sample.cpu_percent = (double)min_u64((uint64_t)(share * 10000), 10000) / 100;
	history->ring[history->taken++ % SAMPLES_KEPT] = measurement->sample;
	history->cpu = *after;
}

static void finish_after_window(struct measurement *measurements, size_t count)
{
	if (count)
		usleep(WINDOW_US);
	for (struct measurement *each = measurements; each < measurements + count; each++) {
		each->before = each->after;
		if (read_cpu(each) && has_baseline(each))
			record(each);
	}
}

/* Each step is taken for all before the next, so that they share the waits. */
int samples_take(struct hosted *const *sandboxes, size_t count, struct err *err)
{
	struct measurement all[MAX_SAMPLED_AT_ONCE];
	size_t asked = 0, unfinished = 0;
	int rc = 0;

	for (size_t i = 0; i < count && asked < ARRAY_LEN(all); i++) {
		all[asked] = (struct measurement){.sandbox = sandboxes[i], .stream.fd = -1};
		if (ask_guest(&all[asked]))
			asked++;
		else
			agent_stream_close(&all[asked].stream);
	}

	uint64_t deadline = deadline_after_ms(ANSWER_MS);

	for (struct measurement *each = all; each < all + asked; each++) {
		struct err failure;
		int heard = hear_guest(each, deadline, &failure);

		agent_stream_close(&each->stream);
		if (heard == -ENOTSUP)
			rc = err_set(err, heard,
				     "the agent of sandbox %s is too old to give metrics (create "
				     "one from an image)",
				     each->sandbox->id);
		else if (!heard && has_baseline(each))
			record(each);
		else if (!heard)
			all[unfinished++] = *each;
	}
	finish_after_window(all, unfinished);
	return rc;
}

size_t samples_read(struct hosted *sandbox, struct sample samples[SAMPLES_KEPT])
{
	SCOPED_LOCK(&sandbox->record_lock);
	const struct sample_history *history = sandbox->samples;
	size_t count = history ? min_u64(history->taken, SAMPLES_KEPT) : 0;

	for (size_t i = 0; i < count; i++)
		samples[i] = history->ring[(history->taken - count + i) % SAMPLES_KEPT];
	return count;
}
