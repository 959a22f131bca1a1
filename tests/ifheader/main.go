// Command ifheader checks that the header of each if statement only declares what its condition tests.
// It takes Go files, and prints the places that do other work there.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"slices"
)

func main() {
	files, failed := token.NewFileSet(), false
	for _, path := range os.Args[1:] {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			log.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if s, ok := node.(*ast.IfStmt); ok && !onlyDeclares(s) {
				fmt.Printf("%v: an if header may only declare what it tests; move the rest above\n",
					files.Position(s.Pos()))
				failed = true
			}
		}
	}
	if failed {
		os.Exit(1)
	}
}

// onlyDeclares wants no statement, or a declaration in which the condition tests a result of each expression.
func onlyDeclares(s *ast.IfStmt) bool {
	if s.Init == nil {
		return true
	}
	declaration, ok := s.Init.(*ast.AssignStmt)
	if !ok || declaration.Tok != token.DEFINE {
		return false
	}
	used := map[string]bool{}
	for node := range ast.Preorder(s.Cond) {
		if name, ok := node.(*ast.Ident); ok {
			used[name.Name] = true
		}
	}
	tested := func(e ast.Expr) bool { return used[e.(*ast.Ident).Name] }
	if len(declaration.Rhs) == 1 {
		return slices.ContainsFunc(declaration.Lhs, tested)
	}
	return !slices.ContainsFunc(declaration.Lhs, func(e ast.Expr) bool { return !tested(e) })
}
