package device

// A Parameter is a [Matrix] or a [Vector].
type Parameter any

// A Slot is one of the values that each element of a parameter has.
type Slot uint8

// The slots. All but Served are float32, and exist once the parameter is trained.
const (
	Served   Slot = iota // the bf16 that the forward pass reads
	Master               // what the optimizer changes, and rounds to Served
	Gradient             // the sum since the last step
	Mean                 // AdamW's moments
	Variance
)

// A Slope is the derivatives of the loss in a pick's log-prob and entropy.
type Slope struct{ Logprob, Entropy float64 }

// A Step is one step of AdamW, as PyTorch takes it.
type Step struct {
	Rate, Beta1, Beta2, Epsilon, WeightDecay float64
	GradientScale                            float64
	Count                                    int // steps so far, this one included
}

// Training is the backward pass and the optimizer.
//
// An operation named Back undoes the one that it is named for. It takes that one's
// input and the gradient of its output, d. It adds to the gradients of its trained
// parameters and, unless it says otherwise, replaces the input by its gradient.
// Each element of a gradient has one owner and one order of terms, so the number of
// threads changes no bit.
type Training interface {
	// Train gives a parameter its float32 slots, all zero.
	Train(p Parameter) error

	// Score makes the draws of the batch's picks from..to, which Wait then gives. The
	// picks have given tokens and distinct rows. The batch stays loaded.
	Score(hidden Buffer, head Matrix, v Vocabulary, from, to int)
	// ScoreBack writes the gradient of the rows that the last Score picked.
	ScoreBack(dHidden Buffer, slopes []Slope)
	// Clear writes a row of zeros for each row of the batch.
	Clear(dst Buffer)

	LinearBack(x, d Buffer, p Projection)
	// NormBack adds to dSum the gradient of the sum that was normed. It spoils d.
	NormBack(dSum, sum, d Buffer, n Norm)
	SwiGLUBack(gateUp, d Buffer)
	// AttendBack needs a cache of one layer that holds only what the batch stored, in its
	// first pages. The gradients of keys and values go to the rows that stored them.
	AttendBack(qkv, d Buffer, c Cache)
	// RotateBack replaces d, and leaves the input.
	RotateBack(d, qkv, angles Buffer, queryNorm, keyNorm Norm, shape CacheShape)
	EmbedBack(d Buffer, table Matrix)

	// The rest are done on return.

	// GradientNorm returns the L2 norm over all of the parameters' gradients.
	GradientNorm(all []Parameter) (float64, error)
	// AdamW updates the masters and the served weights, and zeroes the gradients. It
	// returns how many served weights changed.
	AdamW(all []Parameter, s Step) (changed int64, err error)
	// Zero zeroes a float32 slot.
	Zero(all []Parameter, s Slot) error
}
