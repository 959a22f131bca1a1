package reward

import (
	"embed"
	"encoding/json"
	"fmt"
	"strings"
)

//go:embed harness/*.py
var harnessFiles embed.FS

// harnessLoader makes modules of the sources as they are imported, since a sandbox takes one program and no files.
const harnessLoader = `import importlib.machinery, sys
class Loader:
    sources = %s
    def find_spec(self, name, *_): return importlib.machinery.ModuleSpec(name, self) if name in self.sources else None
    def create_module(self, spec): return None
    def exec_module(self, module): exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
import treepo_main
`

// harness returns the Python that runs one test of a program.
func harness() string {
	sources := map[string]string{}
	files, _ := harnessFiles.ReadDir("harness") // they are embedded
	for _, f := range files {
		source, _ := harnessFiles.ReadFile("harness/" + f.Name())
		sources[strings.TrimSuffix(f.Name(), ".py")] = string(source)
	}
	literal, _ := json.Marshal(sources) // which Python reads too
	return fmt.Sprintf(harnessLoader, literal)
}

// harnessInput returns the harness's stdin.
func harnessInput(program string, test codeTest, token string, isolated bool) (string, error) {
	var input strings.Builder
	for _, part := range []map[string]any{
		{"program": program, "asserts": test.assertion != "", "isolated": isolated},
		{"assertion": test.assertion, "token": token, "function": test.function, "arguments": test.arguments},
	} {
		data, err := json.Marshal(part)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&input, "%010d%s", len(data), data)
	}
	return input.String() + test.stdin, nil
}
