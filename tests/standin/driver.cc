// A stand-in for libcuda.so.1, for tests: it runs the kernels' source on the host. It is built
// against NVIDIA's cuda.h, so the names, numbers and layouts that Go must use are the real ones.
// Work waits in its stream until something must see it. Variables set what it claims to be.
#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>

#include "machine.h"
#include "stream.h"

using namespace standin;

struct Job {
  std::function<bool()> attempt;  // says whether the job is done
  std::shared_ptr<const Launch> launch;  // of a kernel
  bool early = false;  // it may start while the kernels before it run
  std::vector<EarlyRead> reads;
};
using Work = std::vector<Job>;

struct CUgraph_st {
  Work work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  Work work;
  CUgraph capture;
};

namespace {

struct Allocation {
  size_t bytes;
  bool pinned;
};

std::mutex mutex;
std::map<size_t, Allocation> allocations;
size_t used;
bool faulted;  // as after an illegal address, which only a new process clears
thread_local bool hasContext, capturing;

size_t setting(const char* name, size_t otherwise) { return getenv(name) && *getenv(name) ? atoll(getenv(name)) : otherwise; }
int capability() { return setting("STANDIN_CAPABILITY", 90); }
size_t total_bytes() { return setting("STANDIN_MEMORY", 256 << 20); }
int shared_bytes() { return capability() == 90 ? 227 << 10 : 99 << 10; }

void require(bool holds, const std::string& rule) {
  if (!holds) fail(rule);
}

// Every call that needs a context holds one of these.
struct Call : std::lock_guard<std::mutex> {
  explicit Call(bool fitForCapture = false) : lock_guard(mutex) {
    require(hasContext, "a call on a thread that has no context");
    require(fitForCapture || !capturing, "a call that a capture does not allow");
  }
};

// The driver gives an allocation of over 1 MiB whole pages of 2 MiB.
size_t cost(size_t bytes, bool pinned) {
  constexpr size_t Page = 2 << 20;
  return pinned ? 0 : bytes > Page / 2 ? (bytes + Page - 1) / Page * Page : bytes;
}

CUresult allocate(void** p, size_t bytes, bool pinned) {
  const Call call;
  require(bytes > 0, "an allocation of nothing");
  if (cost(bytes, pinned) > total_bytes() - used || posix_memalign(p, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  memset(*p, 0xff, bytes);
  allocations[(size_t)*p] = {bytes, pinned};
  used += cost(bytes, pinned);
  return CUDA_SUCCESS;
}

bool holds(size_t address, size_t bytes, bool pinned) {
  auto a = allocations.upper_bound(address);
  return a-- != allocations.begin() && a->second.pinned == pinned && address + bytes <= a->first + a->second.bytes;
}

CUresult release(size_t address, bool pinned) {
  const Call call;
  require(allocations.count(address) && holds(address, 0, pinned), "a free of what was not allocated so");
  used -= cost(allocations[address].bytes, pinned);
  allocations.erase(address);
  free((void*)address);
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, std::function<void()> work, std::shared_ptr<const Launch> launch = nullptr, bool early = false) {
  require(!stream->capture == !capturing, "a capture has moved to another thread");
  (stream->capture ? stream->capture->work : stream->work).push_back({[work] { return work(), true; }, launch, early});
  return CUDA_SUCCESS;
}

// An early kernel may let the next start before its own wait, so a whole run of them can overlap the first.
void rehearse_overlap(Work::iterator first, Work::iterator end) {
  for (auto job = first + 1; job != end && job->early; ++job) job->reads = rehearse(*job->launch);
}

}  // namespace

void standin::require_context() { const Call call; }

void standin::enqueue_wait(CUstream stream, const void* memory, size_t bytes, std::function<bool()> attempt) {
  const Call call;
  require(holds((size_t)memory, bytes, false), "a message that is not in the device's memory");
  stream->work.push_back({std::move(attempt)});
}

CUresult cuInit(unsigned) { return setting("STANDIN_GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", CUDA_VERSION), CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "refused by the stand-in", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = setting("STANDIN_GPUS", 1), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int length, CUdevice) { return snprintf(name, length, "test stand-in"), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 3; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability() % 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = shared_bytes(); break;
    default: fail("an unknown attribute of the device");
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return *context = (CUcontext)&mutex, faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return hasContext = context == (CUcontext)&mutex, CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  const Call call;
  return *total = total_bytes(), *free = *total - used, CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* p, size_t bytes) { return allocate((void**)p, bytes, false); }
CUresult cuMemFree(CUdeviceptr p) { return release(p, false); }
CUresult cuMemFreeHost(void* p) { return release((size_t)p, true); }

CUresult cuMemHostAlloc(void** p, size_t bytes, unsigned flags) {
  require(flags == CU_MEMHOSTALLOC_DEVICEMAP, "pinned memory that kernels cannot reach");
  return allocate(p, bytes, true);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  const Call call(true);
  require(holds(to, bytes, false) && holds((size_t)from, bytes, true), "a copy that is not from pinned memory to the device's");
  return enqueue(stream, [=] { memcpy((void*)to, from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const Call call;
  require(holds(from, bytes, false) && holds((size_t)to, bytes, true), "a copy that is not from the device's memory to pinned memory");
  return enqueue(stream, [=] { memcpy(to, (const void*)from, bytes); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const Call call;
  require(*(const unsigned*)image == 0xba55ed50, "the module is not a fatbin");
  return *module = (CUmodule)&kernels(), CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* f, CUmodule, const char* name) {
  const Call call;
  if (!kernels().count(name) || (strstr(name, "sm90") && capability() != 90)) return CUDA_ERROR_NOT_FOUND;
  return *f = (CUfunction)&kernels()[name], CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
  const Call call;
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS;
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= shared_bytes(), "a wrong attribute of a kernel");
  return ((Kernel*)f)->mostSharedBytes = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction f, void** parameters, void** extra) {
  const Call call(true);
  const auto* k = (const Kernel*)f;
  require(!parameters && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END,
          k->name + ": the arguments are not one buffer");
  const size_t bytes = *(size_t*)extra[3];
  require(bytes == k->argumentBytes, k->name + ": the arguments have " + std::to_string(bytes) + " bytes, not " + std::to_string(k->argumentBytes));
  require(c->gridDimX > 0 && c->gridDimX < 1u << 31 && c->gridDimY > 0 && c->gridDimY < 1 << 16 && c->gridDimZ == 1, k->name + ": a wrong grid");
  require(c->blockDimX > 0 && c->blockDimX % 32 == 0 && c->blockDimX <= k->mostThreads && c->blockDimY * c->blockDimZ == 1, k->name + ": a wrong block");
  require(c->sharedMemBytes <= k->mostSharedBytes, k->name + ": too much shared memory");
  const bool early = c->numAttrs > 0;
  require(!early || (c->numAttrs == 1 && c->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && c->attrs->value.programmaticStreamSerializationAllowed == 1 && capability() == 90),
          k->name + ": a wrong attribute of the launch");
  const auto launch = std::make_shared<const Launch>(
      Launch{k, {c->gridDimX, c->gridDimY, 1}, {c->blockDimX, 1, 1}, c->sharedMemBytes, {(char*)extra[1], (char*)extra[1] + bytes}});
  if (k->name == (getenv("STANDIN_DROP") ? getenv("STANDIN_DROP") : "")) return CUDA_SUCCESS;  // as a faulty GPU might
  const bool faulty = k->name == (getenv("STANDIN_FAULT") ? getenv("STANDIN_FAULT") : "");
  return enqueue(c->hStream, [launch, faulty] { faulty ? void(faulted = true) : run(*launch); }, launch, early);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  const Call call;
  return *stream = new CUstream_st(), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }

CUresult cuStreamQuery(CUstream stream) {
  const Call call;
  auto next = stream->work.begin();
  for (bool overlapping = false; next != stream->work.end() && !faulted; ++next) {
    if (next->launch && !(overlapping && next->early)) rehearse_overlap(next, stream->work.end());
    if (next->launch) require_unchanged(*next->launch, next->reads);
    if (!next->attempt()) break;
    overlapping = next->launch != nullptr;
  }
  stream->work.erase(stream->work.begin(), next);
  if (faulted) return CUDA_ERROR_ILLEGAL_ADDRESS;
  return stream->work.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  CUresult result;
  while ((result = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY) usleep(1000);
  return result;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const Call call;
  require(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "a capture that other threads would break");
  return capturing = true, stream->capture = new CUgraph_st, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const Call call(true);
  require(capturing && stream->capture, "a capture ends on another thread, or never began");
  return capturing = false, *graph = stream->capture, stream->capture = nullptr, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long) {
  const Call call;
  if (setting("STANDIN_NO_GRAPHS", 0)) return CUDA_ERROR_OUT_OF_MEMORY;
  return *exec = new CUgraphExec_st{*graph}, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  const Call call;
  return stream->work.insert(stream->work.end(), exec->work.begin(), exec->work.end()), CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec exec) { return delete exec, CUDA_SUCCESS; }
