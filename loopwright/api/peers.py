"""The Unix user at the other end of a loopback connection, from Linux's sock_diag(7)."""

import ipaddress
import socket
import struct

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF  # as the wanted states, and as each half of a socket's cookie
_LISTENING = 10
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBxxI")  # inet_diag_req_v2, up to its inet_diag_sockid
_ENDS, _REST = struct.Struct("!HH16s16s"), struct.pack("=III", 0, _ANY, _ANY)  # inet_diag_sockid
_ANSWER = struct.Struct("=xB62xII")  # the state, user and inode of inet_diag_msg

Address = tuple[str, int]


def owner_of(client: Address, server: Address) -> int | None:
    """The id of the user who made the client's socket. None if no process of this machine has it open.

    Raises OSError where the kernel cannot be asked.
    """
    source, destination = ipaddress.ip_address(client[0]), ipaddress.ip_address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY)
    request += _ENDS.pack(client[1], server[1], source.packed, destination.packed) + _REST
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        answer = kernel.recv(4096)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A closed socket has no inode, and seems to be root's. For a vanished socket, a listener may be returned.
    return int(user) if inode and state != _LISTENING else None
