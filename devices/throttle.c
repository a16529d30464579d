#include "devices/throttle.h"

#include "devices/virtio/device.h"

#define BURST_SECONDS 0.1
/* Small requests at a high rate go in batches, and not with a wake-up each. */
#define MIN_WAIT_NS NS_PER_MS

static double burst_bytes(const struct throttle *throttle)
{
	return (double)throttle->bytes_per_second * BURST_SECONDS;
}

static struct bucket *bucket_of(struct throttle *throttle)
{
	return throttle->shared ? throttle->shared : &throttle->own;
}

static void refill(struct throttle *throttle)
{
	struct bucket *bucket = bucket_of(throttle);
	uint64_t now = monotonic_ns();
	double seconds = (double)(now - bucket->refilled_at) / NS_PER_S;

	bucket->refilled_at = now;
	bucket->tokens += seconds * (double)throttle->bytes_per_second;
	if (bucket->tokens >= burst_bytes(throttle)) {
		bucket->tokens = burst_bytes(throttle);
		/* After a late wake-up the bucket is full, though the guest never let up. */
		throttle->in_spell &= throttle->holding;
	}
}

void throttle_set_rate(struct throttle *throttle, uint64_t bytes_per_second)
{
	bool was_unlimited = !throttle->bytes_per_second;

	refill(throttle);
	throttle->bytes_per_second = bytes_per_second;
	if (was_unlimited) {
		bucket_of(throttle)->tokens = burst_bytes(throttle);
		throttle->holding = throttle->in_spell = false;
	}
	/* What waits is then judged by the new rate. */
	loop_cancel(throttle->dev->env.loop, &throttle->timer);
}

static void wait_ended(struct loop_op *op, int result)
{
	(void)result;
	virtio_serve(CONTAINER_OF(op, struct throttle, timer)->dev);
}

static void wait_out_debt(struct throttle *throttle)
{
	double wait_ns =
		-bucket_of(throttle)->tokens / (double)throttle->bytes_per_second * NS_PER_S;

	throttle->timer = (struct loop_op){
		.kind = LOOP_TIMER,
		.deadline =
			bucket_of(throttle)->refilled_at + max_u64((uint64_t)wait_ns, MIN_WAIT_NS),
		.done = wait_ended,
	};
	loop_submit(throttle->dev->env.loop, &throttle->timer);
}

bool throttle_admits(struct throttle *throttle)
{
	if (!throttle->bytes_per_second)
		return true;
	refill(throttle);
	throttle->holding = bucket_of(throttle)->tokens <= 0;
	if (!throttle->holding)
		return true;
	if (!throttle->timer.busy)
		wait_out_debt(throttle);
	if (!throttle->in_spell) {
		throttle->in_spell = true;
		throttle->spells++;
		if (throttle->spell_began)
			throttle->spell_began(throttle->context);
	}
	return false;
}

void throttle_charge(struct throttle *throttle, uint64_t bytes)
{
	if (throttle->bytes_per_second)
		bucket_of(throttle)->tokens -= (double)bytes;
}

void throttle_refund(struct throttle *throttle, uint64_t bytes)
{
	if (throttle->bytes_per_second)
		bucket_of(throttle)->tokens += (double)bytes;
}

bool throttle_in_debt(struct throttle *throttle)
{
	return throttle->bytes_per_second && bucket_of(throttle)->tokens <= 0;
}

void throttle_fini(struct throttle *throttle)
{
	loop_cancel(throttle->dev->env.loop, &throttle->timer);
	while (throttle->timer.busy)
		loop_run_once(throttle->dev->env.loop, 0);
}
