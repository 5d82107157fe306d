// Serves pstest at the address given as the only argument.
package main

import (
	"os"

	"cloud.google.com/go/pubsub/v2/pstest"
)

func main() {
	pstest.NewServerWithAddress(os.Args[1])
	select {}
}
