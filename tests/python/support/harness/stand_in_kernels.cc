// Registers CPU kernels with Paddle that hand each call, described in JSON, to a Python function.

#include <sstream>
#include <stdexcept>

#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_context.h"
#include "paddle/phi/core/kernel_factory.h"

namespace {

using Handler = bool (*)(const char* call);

phi::KernelKey Key(const char* dtype) {
  return {phi::Backend::CPU, phi::DataLayout::ALL_LAYOUT, phi::StringToDataType(dtype)};
}

template <typename Write>
void List(std::ostream& out, int begin, int end, Write write) {
  out << '[';
  for (int i = begin; i < end; ++i) {
    if (i > begin) out << ',';
    write(i);
  }
  out << ']';
}

void Describe(std::ostream& out, const phi::TensorBase* base) {
  auto* tensor = static_cast<const phi::DenseTensor*>(base);
  if (!tensor) {
    out << "null";
    return;
  }
  out << R"({"handle":)" << reinterpret_cast<size_t>(tensor) << R"(,"address":)"
      << (tensor->initialized() ? reinterpret_cast<size_t>(tensor->data()) : 0) << R"(,"dtype":")"
      << phi::DataTypeToString(tensor->dtype()) << R"(","shape":)";
  List(out, 0, tensor->dims().size(), [&](int axis) { out << tensor->dims()[axis]; });
  out << '}';
}

void Describe(std::ostream& out, const phi::Attribute& attribute) {
  auto numbers = [&](auto* items) { List(out, 0, items->size(), [&](int i) { out << (*items)[i]; }); };
  if (auto* value = paddle::get_if<bool>(&attribute)) out << std::boolalpha << *value;
  else if (auto* value = paddle::get_if<int>(&attribute)) out << *value;
  else if (auto* value = paddle::get_if<float>(&attribute)) out << *value;
  else if (auto* value = paddle::get_if<std::string>(&attribute)) out << '"' << *value << '"';
  else if (auto* items = paddle::get_if<std::vector<int>>(&attribute)) numbers(items);
  else if (auto* items = paddle::get_if<std::vector<float>>(&attribute)) numbers(items);
  else throw std::invalid_argument("a stand-in kernel got an attribute of an unknown type");
}

std::string Describe(phi::KernelContext& call, int operands, int results) {
  std::ostringstream out;
  out.precision(17);
  out << R"({"operands":)";
  List(out, 0, operands, [&](int index) {
    auto [begin, end] = call.InputRangeAt(index);
    List(out, begin, end, [&](int i) { Describe(out, call.MutableInputAt(i)); });
  });
  out << R"(,"attributes":)";
  List(out, 0, call.AttrsSize(), [&](int index) { Describe(out, call.AttrAt(index)); });
  out << R"(,"results":)";
  List(out, 0, results, [&](int index) {
    auto [begin, end] = call.OutputRangeAt(index);
    List(out, begin, end, [&](int i) { Describe(out, call.MutableOutputAt(i)); });
  });
  out << '}';
  return out.str();
}

}  // namespace

// False if Paddle has such a kernel of its own.
extern "C" bool add_kernel(const char* name, const char* dtype, int operands, int results,
                           Handler handler) {
  auto run = [=](phi::KernelContext* call) {
    if (!handler(Describe(*call, operands, results).c_str())) {
      throw std::runtime_error("a stand-in kernel failed");
    }
  };
  // Paddle takes a kernel without a plain function for one of its older operators.
  phi::Kernel kernel(run, reinterpret_cast<void*>(handler));
  phi::KernelKey key = Key(dtype);
  for (int i = 0; i < operands; ++i) {
    kernel.mutable_args_def()->AppendInput(key.backend(), phi::DataLayout::NCHW, key.dtype(),
                                           typeid(const phi::DenseTensor&));
  }
  for (int i = 0; i < results; ++i) {
    kernel.mutable_args_def()->AppendOutput(key.backend(), phi::DataLayout::NCHW, key.dtype(),
                                            typeid(phi::DenseTensor*));
  }
  return phi::KernelFactory::Instance().kernels()[name].emplace(key, kernel).second;
}

extern "C" void remove_kernel(const char* name, const char* dtype) {
  auto& kernels = phi::KernelFactory::Instance().kernels();
  kernels[name].erase(Key(dtype));
  if (kernels[name].empty()) kernels.erase(name);
}

extern "C" void* allocate(phi::DenseTensor* result, const char* dtype) {
  return result->mutable_data(phi::CPUPlace(), phi::StringToDataType(dtype));
}
