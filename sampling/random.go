package sampling

import "math/rand/v2"

// A Key names a counter-based random stream: draw i depends on the key and on i
// alone, so no draw depends on which others were taken, or when.
type Key uint64

// RootKey returns the key of a prompt's tree. The prompt is part of it, so that
// prompts under one seed get independent noise.
func RootKey(seed int64, prompt []int32) Key {
	k := Key(mix(uint64(seed) + purposeRoot))
	for _, id := range prompt {
		k = k.derive(purposePrompt, uint64(id))
	}
	return k
}

// Child returns the key of the branch with this ordinal among k's children.
func (k Key) Child(ordinal int) Key { return k.derive(purposeChild, uint64(ordinal)) }

// Round returns the stream for the tree's own decisions in a round.
func (k Key) Round(round int) Key { return k.derive(purposeRound, uint64(round)) }

// Seed returns the key as a seed of 53 bits, which every JSON reader keeps exactly.
func (k Key) Seed() int64 { return int64(k >> 11) }

// Uniform returns draw number counter, in [0, 1).
func (k Key) Uniform(counter int) float64 {
	return float64(float64(k.derive(purposeDraw, uint64(counter))>>11) * 0x1p-53)
}

// Shuffle is [rand.Shuffle] by the key's draws.
func (k Key) Shuffle(n int, swap func(i, j int)) {
	for i := n - 1; i > 0; i-- {
		swap(i, int(k.Uniform(i)*float64(i+1)))
	}
}

// Each use of a key has its own constant, so that child 3 and draw 3 differ.
const (
	purposeRoot   = 0xe7037ed1a0b428db
	purposePrompt = 0x9e3779b97f4a7c15
	purposeChild  = 0xd1b54a32d192ed03
	purposeRound  = 0x8cb92ba72f3d8dd7
	purposeDraw   = 0xdb4f0b9175ae2165
	purposeRepeat = 0xa0f2ec75a1fe1575
)

func (k Key) derive(purpose, n uint64) Key {
	return Key(mix(mix(uint64(k)+purpose) + (n+1)*purpose))
}

// mix is SplitMix64's finalizer.
func mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Seeds returns the seed of each prompt of a batch; a nil seed is drawn at
// random. A prompt gets the batch's seed, and so the answers that it would get
// alone. Its repeats get other seeds, so that they do not give one answer many
// times. Seeds made here fit in 53 bits, which every JSON reader keeps.
func Seeds(seed *int64, prompts [][]int32) []int64 {
	base := rand.Int64() >> 10
	if seed != nil {
		base = *seed
	}
	seeds := make([]int64, len(prompts))
	repeats := make(map[Key]uint64, len(prompts))
	for i, prompt := range prompts {
		key := RootKey(base, prompt)
		seeds[i] = base
		if n := repeats[key]; n > 0 {
			seeds[i] = key.derive(purposeRepeat, n).Seed()
		}
		repeats[key]++
	}
	return seeds
}
