package tree_test

import (
	"fmt"
	"log"
	"os"

	"treepo/sampling"
	"treepo/tree"
)

// The caller generates what the grower asks for. Here a list stands in for the
// model, and each segment is one token.
func Example() {
	says := []string{"Add 6 seven times.", "Take 7 from 49.", `\boxed{42}`, `\boxed{36}`, `\boxed{42}`, "Done."}

	options := tree.DefaultOptions()
	options.MaxWidth, options.MaxDepth, options.MaxTokenPerStep = 4, 2, 1
	options, err := options.Resolve(100, 0)
	if err != nil {
		log.Fatal(err)
	}
	grower := tree.New(options, 0, sampling.RootKey(1, []int32{1}))
	for queue := grower.Start(); len(queue) > 0; queue = queue[1:] {
		id := queue[0].ID
		queue = append(queue, grower.Finish(id, tree.Segment{
			Text: says[id], TokenIDs: []int32{int32(id)}, Logprobs: []float32{-1}, Entropy: []float32{1},
			Mask: []int32{1},
		})...)
	}

	grown := grower.Tree()
	if err := grown.Draw(os.Stdout, tree.DrawOptions{Prompt: "What is 6 x 7?"}); err != nil {
		log.Fatal(err)
	}
	generated, total := grown.Tokens()
	fmt.Println(generated, "tokens generated for", total)
	// Output:
	// prompt What is 6 x 7?
	// ├─ #0 (1) Add 6 seven times.
	// │  ├─ #2 (1) \boxed{42} → answer = 42
	// │  └─ #3 (1) \boxed{36} → answer = 36
	// └─ #1 (1) Take 7 from 49.
	//    ├─ #4 (1) \boxed{42} → answer = 42
	//    └─ #5 (1) Done. → length
	// 6 tokens generated for 8
}
