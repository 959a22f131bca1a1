# Builds $(OUT)/libcuda.so.1 from the kernels in $(KERNELS), with cuda.h from $(CUDA_INCLUDE),
# and $(OUT)/libnccl.so.2, with nccl.h from $(NCCL_INCLUDE).
CXXFLAGS := -std=c++17 -fPIC -g1 -ffp-contract=off -fno-strict-aliasing -Wall -Werror -Wno-unknown-pragmas -Wno-sign-compare -Wno-parentheses
SANITIZE := -fsanitize=address,alignment,bounds -fno-sanitize-recover=all
UNITS := $(filter-out kernels,$(basename $(notdir $(wildcard $(KERNELS)/*.cu))))

$(OUT)/libcuda.so.1: $(patsubst %,$(OUT)/%.o,$(UNITS) driver instructions machine)
	$(CXX) -shared $(SANITIZE) -Wl,-Bsymbolic,-soname,libcuda.so.1 -o $@ $^

$(OUT)/libnccl.so.2: nccl.cc $(OUT)/libcuda.so.1
	$(CXX) $(CXXFLAGS) -O1 -shared -isystem $(CUDA_INCLUDE) -isystem $(NCCL_INCLUDE) -o $@ $< -L$(OUT) -l:libcuda.so.1

$(OUT)/%.o: $(KERNELS)/%.cu $(wildcard $(KERNELS)/*.cuh *.h) | $(OUT)
	$(CXX) $(CXXFLAGS) -O1 $(SANITIZE) -include language.h -x c++ -c -o $@ $<

$(OUT)/%.o: %.cc $(wildcard *.h) | $(OUT)
	$(CXX) $(CXXFLAGS) -O3 -isystem $(CUDA_INCLUDE) -c -o $@ $<

$(OUT):
	mkdir -p $@
