third: 3
