module upper

go 1.25
