"""A device plugin with two stand-in cards. Like a vendor's, it names a pod's cards in the runtime's variable."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"


def field(number, data):
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(data)]) + data


def list_and_watch(request, context):
    yield b"".join(field(1, field(1, card) + field(2, b"Healthy")) for card in (b"card-0", b"card-1"))
    threading.Event().wait()


def allocate(request, context):
    cards = b",".join(sorted(re.findall(rb"card-(\d)", request)))
    return field(1, field(1, field(1, b"MTHREADS_VISIBLE_DEVICES") + field(2, cards)))


if __name__ == "__main__":
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{FOLDER}/rig.sock")
    server.start()
    kubelet = grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")])
    registration = field(1, b"v1beta1") + field(2, b"rig.sock") + field(3, b"mthreads.com/gpu")
    kubelet.unary_unary("/v1beta1.Registration/Register")(registration, wait_for_ready=True)
    server.wait_for_termination()
