#include "vmm/base/frame.h"

#include <poll.h>
#include <sys/socket.h>

#include "vmm/base/fd.h"

union fd_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int) * FRAME_MAX_FDS)];
};

static void encode_header(uint8_t *header, uint16_t type, size_t len)
{
	store_le32(header, (uint32_t)len);
	store_le16(header + 4, type);
	store_le16(header + 6, FRAME_VERSION);
}

static int check_header(const uint8_t *header, size_t limit)
{
	if (load_le16(header + 6) != FRAME_VERSION)
		return -EPROTONOSUPPORT;
	return load_le32(header) > limit ? -EMSGSIZE : 0;
}

size_t frame_begin(struct buf *out, uint16_t type)
{
	uint8_t header[FRAME_HEADER_BYTES];

	encode_header(header, type, 0);
	buf_append(out, header, sizeof(header));
	return out->len;
}

void frame_end(struct buf *out, size_t begun)
{
	if (!out->failed)
		store_le32(out->data + begun - FRAME_HEADER_BYTES, (uint32_t)(out->len - begun));
}

void frame_put(struct buf *out, uint16_t type, struct slice payload)
{
	size_t begun = frame_begin(out, type);

	buf_append(out, payload.data, payload.len);
	frame_end(out, begun);
}

void frame_put_error(struct buf *out, int code, const char *message)
{
	size_t begun = frame_begin(out, FRAME_ERROR);

	put_u64(out, ERROR_CODE, (uint64_t)-err_code(code));
	put_str(out, ERROR_MESSAGE, message);
	frame_end(out, begun);
}

int frame_peek(struct slice input, size_t limit, struct frame *frame)
{
	if (input.len < FRAME_HEADER_BYTES)
		return 0;

	int rc = check_header(input.data, limit);
	size_t len = load_le32(input.data);

	if (rc || input.len - FRAME_HEADER_BYTES < len)
		return rc;
	frame->type = load_le16(input.data + 4);
	frame->payload = (struct slice){input.data + FRAME_HEADER_BYTES, len};
	return (int)(FRAME_HEADER_BYTES + len);
}

int frame_error(const struct frame *frame, struct err *err)
{
	struct fields in = fields_of(frame->payload);
	int code = (int)get_u64_max(&in, ERROR_CODE, 4095);
	const char *message = get_str(&in, ERROR_MESSAGE);

	if (frame->type != FRAME_ERROR || in.bad)
		return err_set(err, EPROTO, "the sandbox sent an unexpected reply (frame type %u)",
			       frame->type);
	return err_set(err, code, "%s", message);
}

/* After a failed send or receive: 0 if it is worth another try. */
static int wait_to_retry(int socket, short events, uint64_t deadline)
{
	if (errno == EAGAIN)
		return fd_wait(socket, events, deadline);
	if (errno == ECONNRESET || errno == ENOTCONN)
		return -EPIPE;
	return errno == EINTR ? 0 : -errno;
}

int frame_send_fds(int socket, uint16_t type, struct slice payload, const struct frame_fds *fds,
		   uint64_t deadline)
{
	uint8_t header[FRAME_HEADER_BYTES];
	struct iovec parts[] = {{header, sizeof(header)}, {(void *)payload.data, payload.len}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts)};
	union fd_message control;

	encode_header(header, type, payload.len);
	if (fds && fds->count) {
		size_t size = fds->count * sizeof(int);

		memset(&control, 0, CMSG_SPACE(size));
		control.header.cmsg_len = CMSG_LEN(size);
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds->fd, size);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(size);
	}
	while (parts[0].iov_len || parts[1].iov_len) {
		ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
		int rc = sent < 0 ? wait_to_retry(socket, POLLOUT, deadline) : 0;

		if (rc)
			return rc;
		for (size_t i = 0; i < ARRAY_LEN(parts) && sent > 0; i++) {
			size_t step = min_u64((size_t)sent, parts[i].iov_len);

			parts[i].iov_base = (char *)parts[i].iov_base + step;
			parts[i].iov_len -= step;
			sent -= (ssize_t)step;
			message.msg_control = NULL;
			message.msg_controllen = 0;
		}
	}
	return 0;
}

int frame_send(int socket, uint16_t type, struct slice payload, uint64_t deadline)
{
	return frame_send_fds(socket, type, payload, NULL, deadline);
}

static int receive_exactly(int socket, void *data, size_t len, struct frame_fds *fds,
			   uint64_t deadline)
{
	for (size_t done = 0; done < len;) {
		struct iovec part = {(char *)data + done, len - done};
		struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
		union fd_message control;

		if (fds && !done) {
			message.msg_control = &control;
			message.msg_controllen = sizeof(control);
		}

		ssize_t n =
			recvmsg(socket, &message, MSG_CMSG_CLOEXEC | (deadline ? MSG_DONTWAIT : 0));
		int rc = n < 0 ? wait_to_retry(socket, POLLIN, deadline) : n == 0 ? -EPIPE : 0;

		if (rc)
			return rc;
		if (n < 0)
			continue;
		done += (size_t)n;
		if (fds && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
			fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
			memcpy(fds->fd, CMSG_DATA(&control.header), fds->count * sizeof(int));
		}
	}
	return 0;
}

int frame_receive_fds(int socket, struct buf *storage, size_t limit, struct frame *frame,
		      struct frame_fds *fds, uint64_t deadline)
{
	uint8_t header[FRAME_HEADER_BYTES] = {0};

	if (fds)
		fds->count = 0;
	storage->len = 0;

	int rc = receive_exactly(socket, header, sizeof(header), fds, deadline);
	size_t len = load_le32(header);

	if (!rc)
		rc = check_header(header, limit);
	if (!rc && !buf_reserve(storage, len))
		rc = -ENOMEM;
	if (!rc)
		rc = receive_exactly(socket, storage->data, len, NULL, deadline);
	if (rc) {
		if (fds)
			frame_fds_close(fds);
		return rc;
	}
	storage->len = len;
	*frame = (struct frame){load_le16(header + 4), buf_slice(storage)};
	return 0;
}

int frame_receive(int socket, struct buf *storage, size_t limit, struct frame *frame,
		  uint64_t deadline)
{
	return frame_receive_fds(socket, storage, limit, frame, NULL, deadline);
}

int frame_fds_take_last(struct frame_fds *fds)
{
	return fds->count ? fds->fd[--fds->count] : -1;
}

void frame_fds_close(struct frame_fds *fds)
{
	while (fds->count)
		fd_close(&fds->fd[--fds->count]);
}
