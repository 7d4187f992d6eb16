// Runs the kernel above. It reads the number of blocks, the parameters' sizes and their bytes, and writes those back.
// Each parameter is an allocation of its own, so that a sanitizer sees any step outside it.

template <class... Pointers> static constexpr int count(void (*)(Pointers...)) { return sizeof...(Pointers); }
template <class... Pointers> static void call(void (*kernel)(Pointers...), void** next) {
    struct InOrder {
        InOrder(void (*kernel)(Pointers...), Pointers... pointers) { kernel(pointers...); }
    };
    InOrder{kernel, Pointers(*next++)...};
}

static void* parameters[count(advance)];
static long long blocks, sizes[count(advance)];

static void* run_thread(void* number) {
    threadIdx.x = (size_t)number;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        call(advance, parameters);
        if (TEAM > 1) __syncthreads();
    }
    return nullptr;
}

int main() {
    if (!fread(&blocks, sizeof blocks, 1, stdin) || !fread(sizes, sizeof sizes, 1, stdin)) return 1;
    for (int i = 0; i < count(advance); i++) {
        parameters[i] = malloc(sizes[i]);
        if (sizes[i] && !fread(parameters[i], sizes[i], 1, stdin)) return 1;
    }
    warp_size = WARP;
    for (int turn = 0; turn < 2; turn++) {
        pthread_barrier_init(&block_barriers[turn], nullptr, BLOCK);
        for (int warp = 0; warp < BLOCK / WARP; warp++) pthread_barrier_init(&warp_barriers[warp][turn], nullptr, WARP);
    }
    pthread_t threads[BLOCK];
    for (size_t t = 0; t < BLOCK; t++) {
        if (TEAM > 1) pthread_create(&threads[t], nullptr, run_thread, (void*)t);
        else run_thread((void*)t);
    }
    for (size_t t = 0; TEAM > 1 && t < BLOCK; t++) pthread_join(threads[t], nullptr);
    for (int i = 0; i < count(advance); i++) fwrite(parameters[i], 1, sizes[i], stdout);
}
