"""Fakes of the protobuf messages that the Functions worker reads and writes. Its wheel omits the real classes."""

from types import SimpleNamespace as Message


class _OneOfMessage(Message):
    """A message with at most one field set in addition to `name`."""

    def WhichOneof(self, group):  # noqa: N802 - protobuf dictates the name
        return next((field for field in vars(self) if field != "name"), None)


class StatusResult(Message):
    Failure = "Failure"
    Success = "Success"


class BindingInfo(Message):
    undefined = 0
    out = 1
    inout = 2


class RpcHttpCookie(Message):
    SameSite = Message(**{name: name for name in ("None", "Lax", "Strict", "ExplicitNone")})


TypedData = ParameterBinding = _OneOfMessage
FunctionMetadataResponse = InvocationResponse = WorkerInitResponse = WorkerMetadata = Message
RpcException = RpcFunctionMetadata = RpcHttp = RpcRetryOptions = Message
NullableBool = NullableDouble = NullableString = NullableTimestamp = Timestamp = Message
