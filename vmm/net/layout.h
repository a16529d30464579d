/*
 * The link between a guest and its gateway. Every sandbox has a network to itself, so all use the
 * same addresses. Snapshots hold them, so they never change.
 */
#pragma once

/* Both ends have this MAC and no ARP, so the link carries nothing that a program did not send. */
#define NET_MAC_BYTES 6
// clang-format off
#define NET_MAC {0x02, 0x76, 0x6d, 0x6d, 0x00, 0x02}
// clang-format on
#define NET_MTU 1500

/* RFC 7335 sets these aside for links inside one host, so they hide no real destination. */
#define NET_GUEST_V4 "192.0.0.2"
#define NET_RESOLVER_V4 "192.0.0.1"
#define NET_GUEST_V6 "fd76:6d6d::2"

/* A guest has its own loopback, so it sees the host's 127.x.y.z as 240.x.y.z, and ::1 as below. */
#define NET_HOST_NAME "host.vmm.internal"
#define NET_HOST_FIRST_OCTET 240
#define NET_HOST_V6 "fd76:6d6d::1"
/* 241.x.y.z stands for a name that --ask has yet to approve, and that nobody has looked up. */
#define NET_STAND_IN_FIRST_OCTET 241
