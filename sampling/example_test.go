package sampling_test

import (
	"fmt"

	"treepo/sampling"
)

func ExampleParams_Validate() {
	p := sampling.DefaultParams()
	p.TopP = 1.5
	fmt.Println(p.Validate(func(id int32) bool { return id < 50000 }))
	// Output: top_p is 1.5; use a value above 0 and at most 1
}
