package device

// Routes hold the experts that each row of a batch goes to, and its weight on each.
type Routes any

// A Router describes a mixture of experts.
type Router struct {
	Experts, TopK int
	Normalize     bool // the kept probabilities are divided by their sum
}

// GroupAlign bounds the padding: a device pads an expert's rows to a multiple of at most GroupAlign.
const GroupAlign = 16

// RoutedRows returns the most rows that Dispatch writes for an input of rows rows, padding included.
func (r Router) RoutedRows(rows int) int {
	return rows*r.TopK + min(r.Experts, rows*r.TopK)*(GroupAlign-1)
}

// Experts are the operations of a mixture of experts. A routed buffer has a row for each pair of a row and one of
// its experts, grouped by expert. Its layout is the device's own, but any operation on single rows may work on it.
// The conventions of [Training] hold for the backward operations.
type Experts interface {
	NewRoutes(r Router, maxRows int) (Routes, error)
	// Route keeps each row's TopK largest logits, and their shares of its softmax. Of equal ones, the lower index wins.
	Route(dst Routes, logits Buffer)
	// ReadRoutes returns the experts that Route chose, once Wait has returned: [row][TopK], the likeliest first.
	// They are valid until the next Route.
	ReadRoutes(r Routes) []int32
	// Dispatch copies each row of src to its places in a routed buffer.
	Dispatch(dst, src Buffer, r Routes)
	// GroupedLinear is Linear on routed buffers, with each expert's matrix for its group. They all have one shape.
	GroupedLinear(dst, src Buffer, experts []Matrix, r Routes)
	// Combine writes the weighted sum of each row's places in a routed buffer, from the lowest expert up.
	Combine(dst, src Buffer, r Routes)

	// CombineBackward also replaces the logits that Route took by their gradient.
	CombineBackward(x, d, logits Buffer, r Routes)
	GroupedLinearBackward(x, d Buffer, experts []Matrix, r Routes)
	// DispatchBackward adds to dx, which has the gradient of the router's input.
	DispatchBackward(dx, d Buffer, r Routes)
}
