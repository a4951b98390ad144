#include "server/rpc/grpc/reflection.h"

#include <array>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/health.pb.h"
#include "server/rpc/grpc/reflection.pb.h"

namespace gpuferry::server {
namespace {

using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

Response Answer(const Request& request) {
  const google::protobuf::DescriptorPool& pool =
      *google::protobuf::DescriptorPool::generated_pool();
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const google::protobuf::FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    google::protobuf::FileDescriptorProto proto;
    file->CopyTo(&proto);  // With JSON names, grpcurl would print fields in camel case.
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        proto.SerializeAsString());
  } else if (request.has_list_services()) {
    for (const auto* message :
         {v1::Buffer::descriptor(), grpc::health::v1::HealthCheckRequest::descriptor(),
          Request::descriptor()}) {
      response.mutable_list_services_response()->add_service()->set_name(
          message->file()->service(0)->full_name());
    }
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);  // None has any.
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message(
        "the daemon has no such file, symbol or extension");
  }
  return response;
}

absl::Status ServeReflection(const CallInfo&, MessageStream& stream) {
  stream.LetClientIdle(absl::Hours(1));
  while (true) {
    GF_ASSIGN_OR_RETURN(const std::optional<absl::Cord> wire, stream.Read());
    if (!wire) return absl::OkStatus();
    stream.MarkProgress();
    Request request;
    GF_RETURN_IF_ERROR(Parse(*wire, request));
    stream.Write(Serialize(Answer(request)));
    GF_RETURN_IF_ERROR(stream.WaitUntilUnsentAtMost(0));
  }
}

Method InVersion(const std::string& version) {
  return {"/grpc.reflection." + version + ".ServerReflection/ServerReflectionInfo",
          Admission::kReflection, nullptr, ServeReflection};
}

}  // namespace

std::span<const Method> ReflectionMethods() {
  static const auto& methods = *new std::array{InVersion("v1"), InVersion("v1alpha")};
  return methods;
}

}  // namespace gpuferry::server
