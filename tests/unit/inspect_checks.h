/* What the inspector's tests say most often. Each has one `struct rig rig`. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "tests/unit/inspect_rig.h"

#include <cmocka.h>

#define guest_says(text) rig_send(&rig, &rig.guest, slice_of_str(text))
#define server_says(text) rig_send(&rig, &rig.server, slice_of_str(text))
#define heard_by(peer) ((const char *)rig.peer.heard.data)
#define state_now() inspect_state(rig.inspector)
#define assert_going(result) assert_int_equal(result, INSPECT_GOING)
#define assert_holds(text, part) assert_non_null(strstr(text, part))

#define OK_RESPONSE "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define SWITCH_RESPONSE "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define WEBSOCKET_HEADERS "Connection: Upgrade\r\nUpgrade: WebSocket\r\n"
