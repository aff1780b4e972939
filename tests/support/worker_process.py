"""Runs Microsoft's Python worker for `FunctionsWorker`, in a separate process because the worker's state is global."""

import asyncio
import logging
import sys
import time
from multiprocessing.connection import Connection

import azure_functions_runtime as runtime

from tests.support import worker_messages
from tests.support.worker_messages import Message


async def serve_requests(host_connection):
    """Send the response to each request, with the CPU time used so far, until `host_connection` closes."""
    runtime.start_threadpool_executor()
    properties = {"protos": worker_messages, "host": "127.0.0.1"}
    while True:
        try:
            request_type, body = host_connection.recv()
        except EOFError:
            return
        handler = getattr(runtime, request_type)
        response = await handler(Message(request=Message(**{request_type: body}), properties=properties))
        host_connection.send((response, time.process_time()))


if __name__ == "__main__":
    file_descriptor, app_directory = sys.argv[1:]
    sys.path.insert(0, app_directory)
    # The host collects root logger records at INFO and above.
    logging.basicConfig(level=logging.INFO)
    asyncio.run(serve_requests(Connection(int(file_descriptor))))
