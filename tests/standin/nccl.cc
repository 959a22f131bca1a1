// A stand-in for libnccl.so.2, for tests. It is built against NVIDIA's nccl.h, so the names, numbers and
// layouts that Go must use are the real ones. Ranks are processes on one machine, and a message is a file in
// the folder that the id names. An operation waits in its stream, and a call that need not block never ends at once.
#include <nccl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <set>

#include "machine.h"
#include "stream.h"

using namespace standin;

struct ncclComm {
  std::string folder;
  int rank, size;
  bool blocking;
  int pending;  // questions about its state, until the last call has ended
  std::shared_ptr<bool> aborted = std::make_shared<bool>();
  std::map<int, long> sent, received;

  std::string next(int peer, bool sending) {
    const int from = sending ? rank : peer, to = sending ? peer : rank;
    return folder + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string((sending ? sent : received)[peer]++);
  }
};

namespace {

struct Operation {
  ncclComm* comm;
  cudaStream_t stream;
  bool sending;
  int peer;
  void* memory;
  size_t bytes;
  bool adding = false;
};

constexpr int VersionAt = 124;  // in an id, after the folder

thread_local int depth;
thread_local std::vector<Operation> grouped;

bool transfer(const Operation& o, const std::string& path) {
  if (o.sending) {
    std::ofstream(path + ".part", std::ios::binary).write((const char*)o.memory, o.bytes);
    return rename((path + ".part").c_str(), path.c_str()) == 0;
  }
  struct stat file;
  if (stat(path.c_str(), &file)) return false;
  if ((size_t)file.st_size != o.bytes) fail("NCCL: " + std::to_string(file.st_size) + " bytes were sent, and " + std::to_string(o.bytes) + " expected");
  const float before = o.adding ? *(float*)o.memory : 0;
  std::ifstream(path, std::ios::binary).read((char*)o.memory, o.bytes);
  if (o.adding) *(float*)o.memory += before;
  return unlink(path.c_str()) == 0;
}

ncclResult_t flush() {
  if (depth > 0 || grouped.empty()) return ncclSuccess;
  ncclComm* comm = grouped[0].comm;
  for (const bool sending : {true, false})
    for (const Operation& o : grouped)
      if (o.sending == sending)
        enqueue_wait(o.stream, o.memory, o.bytes, [o, path = comm->next(o.peer, sending), aborted = comm->aborted] { return *aborted || transfer(o, path); });
  grouped.clear();
  comm->pending = comm->blocking ? 0 : 2;
  return comm->blocking ? ncclSuccess : ncclInProgress;
}

void add(const Operation& o) {
  if (o.comm->pending) fail("NCCL: a call while the last is in progress");
  if (o.peer < 0 || o.peer >= o.comm->size || o.peer == o.comm->rank) fail("NCCL: a wrong peer");
  grouped.push_back(o);
}

size_t bytes_of(size_t count, ncclDataType_t type) {
  if (type != ncclUint8 && type != ncclFloat32 && type != ncclBfloat16) fail("NCCL: an unknown type");
  return count * (type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 2);
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) { return *version = getenv("STANDIN_NCCL") ? atoi(getenv("STANDIN_NCCL")) : NCCL_VERSION_CODE, ncclSuccess; }
const char* ncclGetErrorString(ncclResult_t) { return "refused by the stand-in"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static_assert(sizeof *id == 128);
  snprintf(id->internal, VersionAt, "%s/nccl-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  ncclGetVersion((int*)(id->internal + VersionAt));
  return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int ids, ncclUniqueId* id, ncclConfig_t* config) {
  require_context();
  if (config && (config->magic != NCCL_API_MAGIC || config->version != NCCL_VERSION(2, 14, 0) || config->size < offsetof(ncclConfig_t, cgaClusterSize) ||
                 config->size > offsetof(ncclConfig_t, minCTAs) || config->cgaClusterSize != NCCL_CONFIG_UNDEF_INT))
    fail("NCCL: a wrong config");
  if (ids != 1 || rank < 0 || rank >= size || access(id->internal, W_OK)) return ncclInvalidArgument;
  int version;
  ncclGetVersion(&version);
  if (version != *(int*)(id->internal + VersionAt)) return ncclInvalidUsage;  // as NCCL refuses ranks of unequal versions
  const bool blocking = !config || config->blocking;
  *comm = new ncclComm{id->internal, rank, size, blocking, blocking ? 0 : 2};
  return blocking ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return *state = comm->pending && --comm->pending ? ncclInProgress : ncclSuccess, ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  *comm->aborted = true;
  if (comm->rank == 0) rmdir(comm->folder.c_str());
  return delete comm, ncclSuccess;
}

ncclResult_t ncclGroupStart() { return depth++, ncclSuccess; }
ncclResult_t ncclGroupEnd() { return depth-- > 0 ? flush() : ncclInvalidUsage; }

ncclResult_t ncclSend(const void* memory, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add({comm, stream, true, peer, (void*)memory, bytes_of(count, type)}), flush();
}

ncclResult_t ncclRecv(void* memory, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add({comm, stream, false, peer, memory, bytes_of(count, type)}), flush();
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  if (from != to) fail("NCCL: the stand-in broadcasts in place");
  for (int peer = 0; peer < comm->size; peer++)
    if (peer != comm->rank && (comm->rank == root || peer == root)) add({comm, stream, comm->rank == root, peer, to, bytes_of(count, type)});
  return flush();
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (from != to || count != 1 || type != ncclFloat32 || op != ncclSum) fail("NCCL: the stand-in adds one float32, in place");
  for (int peer = 0; peer < comm->size; peer++)
    for (const bool sending : {true, false})
      if (peer != comm->rank) add({comm, stream, sending, peer, to, 4, true});
  return flush();
}
