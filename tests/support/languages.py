"""Sentences in several languages and scripts, by ISO 639-1 code."""

SENTENCES = {
    "en": "The old mill stands by the river, and every morning the farmers bring their grain to it.",
    "de": "Die alte Mühle steht am Fluss, und jeden Morgen bringen die Bauern ihr Getreide dorthin.",
    "fr": "Le vieux moulin se trouve près de la rivière, et chaque matin les fermiers y apportent leur blé.",
    "no": "Den gamle mølla ligger ved elva, og jeg vet ikke hvor mye korn bøndene kjører dit hver uke.",
    "sr": "Стари млин стоји поред реке, и сваког јутра сељаци у њега доносе своје жито.",
    "ru": "Старая мельница стоит у реки, и каждое утро крестьяне привозят туда своё зерно.",
    "ar": "تقع الطاحونة القديمة بجانب النهر، وفي كل صباح يحضر المزارعون حبوبهم إليها.",
    "th": "โรงสีเก่าตั้งอยู่ริมแม่น้ำ และทุกเช้าชาวนาจะนำข้าวมาที่นี่",
    "zh": "这座古老的磨坊坐落在河边，每天早上农民们都会把他们的粮食运到这里。",
    "ja": "古い水車小屋は川のそばにあり、毎朝農家の人たちが穀物を運んできます。",
}
