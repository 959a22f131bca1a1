package prime_test

import (
	"fmt"

	"treepo/trainer/prime"
)

func ExampleProcess_Rewards() {
	fmt.Println(prime.Process{Beta: 0.5}.Rewards([]prime.Response{{Q: []float64{1, -2, 3}, Acc: 1}}))
	// Output: [[0.5 -1 0]]
}
