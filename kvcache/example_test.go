package kvcache_test

import (
	"fmt"

	"treepo/kvcache"
)

func ExampleTable_Fork() {
	cache := kvcache.New(8, 4)
	parent := cache.NewTable()
	parent.Reserve(6, nil)
	parent.Commit([]int32{1, 2, 3, 4, 5, 6})

	child := parent.Fork()
	fmt.Println(child.Pages(), cache.InUse())
	copies, _ := child.Reserve(1, nil)
	fmt.Println(child.Pages(), cache.InUse(), copies)
	// Output:
	// [0 1] 2
	// [0 2] 3 [{1 2}]
}
