module gpuferry

go 1.19
